-- about: A whole-row reference to a table or subquery is NULL, not a row of NULLs, where an outer join finds no match.
-- setup
CREATE TABLE nest (id int PRIMARY KEY);
CREATE TABLE egg (id int PRIMARY KEY, nest int, hue text);
INSERT INTO nest VALUES (1), (2);
INSERT INTO egg VALUES (1,1,'blue'), (2,1,NULL);
-- query
SELECT n.id, to_jsonb(e) AS egg, to_jsonb(x) AS hue, e.tableoid::int8 > 0 AS is_real
  FROM nest n LEFT JOIN egg e ON e.nest = n.id
  FULL JOIN (SELECT nest AS at, hue FROM egg WHERE hue IS NULL) x ON x.at = n.id
-- step
UPDATE egg SET nest = 2 WHERE id = 2;
-- step
INSERT INTO egg VALUES (3,NULL,NULL);
-- step
DELETE FROM egg WHERE id < 3;
