-- about: An uncorrelated subquery that rows are compared with, also inside FILTER, decreases, increases, becomes NULL and becomes non-NULL again.
-- setup
CREATE TABLE bar (id int PRIMARY KEY, height numeric);
CREATE TABLE jump (id int PRIMARY KEY, who text, cm int);
INSERT INTO bar VALUES (1,150);
INSERT INTO jump SELECT g, 'p' || g % 3, 100 + 10 * g FROM generate_series(1, 9) g;
INSERT INTO jump VALUES (10,'p0',NULL);
-- query
SELECT who, count(*) FILTER (WHERE cm >= (SELECT max(height) FROM bar)) AS cleared, sum(cm) AS total
  FROM jump WHERE cm + 5 < (SELECT sum(height) * 1.3 FROM bar) OR cm IS NULL
 GROUP BY who HAVING sum(cm) > (SELECT avg(height) FROM bar)
-- step
UPDATE bar SET height = 130;
-- step
BEGIN; UPDATE bar SET height = 170; UPDATE jump SET cm = cm + 10 WHERE id % 2 = 0; COMMIT;
-- step
UPDATE bar SET height = NULL;
-- step
INSERT INTO bar VALUES (2,140);
