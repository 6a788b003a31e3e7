-- about: Subqueries occur in the arguments of a function in FROM, a VALUES list, a LIMIT and a window frame.
-- setup
CREATE TABLE bell (id int PRIMARY KEY, peals int);
INSERT INTO bell VALUES (1,2), (2,3), (3,1);
-- query
SELECT g, v.n, b.id, b.around FROM generate_series(1, (SELECT max(peals) FROM bell)) g,
       (VALUES ((SELECT count(*) FROM bell)), (0)) v(n),
       (SELECT id, sum(peals) OVER (ORDER BY id ROWS (SELECT min(peals) FROM bell) PRECEDING) AS around
          FROM bell ORDER BY id DESC LIMIT (SELECT count(*) - 1 FROM bell)) b
-- step
INSERT INTO bell VALUES (4,5);
-- step
UPDATE bell SET peals = 2 WHERE id IN (3, 4);
-- step
DELETE FROM bell WHERE id > 1;
