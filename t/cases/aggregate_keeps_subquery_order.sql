-- about: Aggregates and LIMIT without their own ORDER BY preserve the order of their subquery.
-- setup
CREATE TABLE verse (id int PRIMARY KEY, song int, pos int, line text);
INSERT INTO verse VALUES (1,1,3,'c'), (2,1,1,'a'), (3,1,2,'b'), (4,2,1,'x');
-- query
SELECT (SELECT json_agg(v) FROM (SELECT line, pos FROM verse WHERE song = s.song ORDER BY pos DESC) v)::text AS lines,
       (SELECT string_agg(line, '') FROM (SELECT line FROM verse ORDER BY song DESC, pos) v) AS every_line,
       (SELECT line FROM (SELECT line FROM verse WHERE song = s.song ORDER BY pos) v LIMIT 1) AS opening
  FROM (SELECT DISTINCT song FROM verse) s
-- step
UPDATE verse SET pos = 0 WHERE id = 3;
-- step
INSERT INTO verse VALUES (5,2,0,'w'), (6,3,1,'q'), (7,1,9,'z');
-- step
DELETE FROM verse WHERE song = 2;
