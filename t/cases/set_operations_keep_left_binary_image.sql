-- about: EXCEPT ALL and INTERSECT over mixed types output the left input's representation of equal values (1.0, not 1).
-- setup
CREATE TABLE mine (n numeric); CREATE TABLE yours (n int);
ALTER TABLE mine REPLICA IDENTITY FULL; ALTER TABLE yours REPLICA IDENTITY FULL;
INSERT INTO yours VALUES (1), (2);
-- query
(SELECT n FROM mine EXCEPT ALL (SELECT n FROM yours UNION ALL SELECT 7)) UNION ALL (SELECT n FROM mine INTERSECT SELECT n FROM yours)
-- step
INSERT INTO mine VALUES (1.0), (1.0), (1.0), (2.00), (7.0);
-- step
DELETE FROM yours WHERE n = 1;
