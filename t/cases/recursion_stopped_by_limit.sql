-- about: Recursive CTEs have no termination condition, so only LIMIT and EXISTS stop their evaluation.
-- setup
CREATE TABLE seed (id int PRIMARY KEY);
INSERT INTO seed VALUES (1);
-- query
WITH RECURSIVE counter (n) AS (SELECT max(id) FROM seed UNION ALL SELECT n + 1 FROM counter),
               constant (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM constant)
SELECT id, a.n, b.n AS m, EXISTS (SELECT FROM counter WHERE n > 50) AS is_reached
  FROM seed, (SELECT n FROM counter WHERE n % 2 = 0 LIMIT 3) a, (TABLE constant LIMIT 2 OFFSET 1) b
-- step
INSERT INTO seed VALUES (10);
-- step
DELETE FROM seed WHERE id = 10;
