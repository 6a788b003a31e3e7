-- about: Hypothetical-set aggregates, also in HAVING, take grouping keys and expressions over them as direct arguments.
-- setup
CREATE TABLE score (id int PRIMARY KEY, team int, level int, points int);
INSERT INTO score VALUES (1, 1, 1, 1), (2, 1, 2, 3), (3, 2, 2, 2), (4, NULL, 3, 5);
-- query
SELECT team, level, rank(team + level) WITHIN GROUP (ORDER BY points) AS rank, sum(team) AS sum,
       dense_rank(coalesce(level, 4)) WITHIN GROUP (ORDER BY team) AS dense_rank
  FROM score GROUP BY CUBE (team, level)
HAVING rank(team) WITHIN GROUP (ORDER BY points) < 5
-- step
INSERT INTO score VALUES (5, 2, 1, 0);
-- step
DELETE FROM score WHERE id < 3;
