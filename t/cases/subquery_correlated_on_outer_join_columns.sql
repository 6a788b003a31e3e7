-- about: A subquery that reads both a join key and a NULL-extended column of an outer join matches the unmatched rows too.
-- setup
CREATE TABLE ticket (id int PRIMARY KEY, agent int);
CREATE TABLE agent (id int PRIMARY KEY, team int);
CREATE TABLE quota (agent int, team int, hours int);
INSERT INTO ticket VALUES (1,1),(2,2),(3,NULL);
INSERT INTO agent VALUES (1,10);
INSERT INTO quota VALUES (1,10,5),(2,NULL,7);
-- query
SELECT t.id, (SELECT sum(hours) FROM quota q WHERE q.agent = t.agent AND q.team IS NOT DISTINCT FROM a.team) AS hours FROM ticket t LEFT JOIN agent a ON a.id = t.agent
-- step
INSERT INTO quota VALUES (2,NULL,1),(2,20,9);
-- step
INSERT INTO agent VALUES (2,20);
-- step
DELETE FROM agent WHERE id = 1;
