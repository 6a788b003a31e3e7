-- about: A constant is a grouping key and also occurs within other expressions.
-- setup
CREATE TABLE item (id int PRIMARY KEY, n bigint);
INSERT INTO item VALUES (1, 0), (2, 5);
-- query
SELECT n, 0::bigint + 1 AS one, 'k'::text || n AS label FROM item
 GROUP BY n, CUBE (0::bigint, 'k'::text) HAVING n IS NOT DISTINCT FROM 0::bigint OR n > 6
-- step
UPDATE item SET n = 7 WHERE id = 2;
-- step
DELETE FROM item WHERE id = 1;
