-- about: A window function is the left operand of IN, an ALL subquery is in an argument of a set-returning function, and a named window is unused.
-- setup
CREATE TABLE heat (id int PRIMARY KEY, lane int, laps int);
INSERT INTO heat VALUES (1,1,2), (2,1,1), (3,2,3);
-- query
SELECT id, rank() OVER (PARTITION BY lane ORDER BY id) IN (SELECT laps FROM heat) AS placed,
       generate_series(0, (laps < ALL (SELECT laps FROM heat WHERE lane = 2))::int) AS early
  FROM heat WINDOW unused AS (ORDER BY laps)
-- step
UPDATE heat SET laps = 4 WHERE id = 1;
-- step
INSERT INTO heat VALUES (4,2,NULL), (5,1,2);
-- step
DELETE FROM heat WHERE lane = 2;
