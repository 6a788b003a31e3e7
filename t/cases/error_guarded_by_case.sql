-- about: A scalar subquery that would raise an error is not evaluated, because its CASE branch is not taken.
-- setup
CREATE TABLE key (id int PRIMARY KEY, is_unique boolean);
CREATE TABLE door (id int PRIMARY KEY, key int);
INSERT INTO key VALUES (1,true), (2,false);
INSERT INTO door VALUES (1,1), (2,2);
-- query
SELECT id, CASE WHEN is_unique THEN (SELECT d.id FROM door d WHERE d.key = k.id) END AS door FROM key k
-- step
INSERT INTO door VALUES (3,2);
-- step
UPDATE door SET id = 9 WHERE id = 1;
-- step
DELETE FROM door WHERE id = 3;
-- step
UPDATE key SET is_unique = true;
