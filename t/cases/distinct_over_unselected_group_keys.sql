-- about: DISTINCT ignores group keys that are not in the select list, and a group key may be a set-returning function.
-- setup
CREATE TABLE post (id int PRIMARY KEY, tags text[]);
INSERT INTO post VALUES (1,'{a,b}'), (2,'{b,c}'), (3,'{}');
-- query
SELECT DISTINCT count(*) AS uses FROM post GROUP BY unnest(tags)
-- step
UPDATE post SET tags = '{a,b,c}' WHERE id = 3;
-- step
DELETE FROM post WHERE id = 1;
