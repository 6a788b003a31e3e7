-- about: max() and ORDER BY with LIMIT remain correct while a value is too wide for a btree entry.
-- setup
CREATE TABLE essay (id int PRIMARY KEY, body text);
INSERT INTO essay VALUES (1,'b'), (2,'c');
-- query
SELECT md5(max(body)) AS last, (SELECT id FROM essay ORDER BY body DESC LIMIT 1) AS id FROM essay
-- step
INSERT INTO essay SELECT 3, 'z' || string_agg(md5(g::text), '') FROM generate_series(1, 500) g;
-- step
UPDATE essay SET body = 'a' WHERE id = 2;
-- step
DELETE FROM essay WHERE id = 3;
-- step
INSERT INTO essay VALUES (4,'d');
