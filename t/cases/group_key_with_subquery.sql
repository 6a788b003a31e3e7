-- about: A GROUP BY expression that contains a subquery is used within larger expressions, together with a functionally dependent column.
-- setup
CREATE TABLE guest (id int PRIMARY KEY, name text, is_vip boolean);
CREATE TABLE friend (name text PRIMARY KEY);
INSERT INTO guest VALUES (1,'ann',true), (2,'bo',NULL), (3,'cy',NULL);
INSERT INTO friend VALUES ('bo');
-- query
SELECT NOT coalesce(is_vip, name IN (SELECT name FROM friend)) AS waits, count(*) AS n
  FROM guest GROUP BY coalesce(is_vip, name IN (SELECT name FROM friend))
UNION ALL SELECT is_vip, count(*) FROM guest GROUP BY id
-- step
INSERT INTO friend VALUES ('cy');
-- step
UPDATE guest SET is_vip = false WHERE id = 1;
