-- about: Correlated subqueries distinguish outer values 1.0, 1.00 and NULL, and return wide values and a type without equality.
-- setup
CREATE TABLE tag (id int PRIMARY KEY, n numeric, doc json);
CREATE TABLE memo (id int PRIMARY KEY, n numeric, body text, at point);
INSERT INTO tag VALUES (1,1.0,'{"a": 1}'), (2,1.00,'{"a":1}'), (3,NULL,NULL);
INSERT INTO memo VALUES (1,1,'short','(1,2)'), (2,NULL,'none',NULL);
-- query
SELECT t.id,
       (SELECT t.n::text || t.doc::text || md5(body) FROM memo m WHERE m.n IS NOT DISTINCT FROM t.n) AS label,
       (SELECT body FROM memo m WHERE m.n = t.n) AS body, (SELECT at FROM memo m WHERE m.n = t.n) AS at
  FROM tag t
-- step
UPDATE memo SET body = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g) WHERE id = 1;
-- step
BEGIN; DELETE FROM memo WHERE id = 1; INSERT INTO memo VALUES (3,1.000,'','(0,0)'); COMMIT;
-- step
UPDATE tag SET n = 1.000, doc = '[]' WHERE id = 3;
