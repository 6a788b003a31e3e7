-- about: Under a set operation that sorts its operands, PostgreSQL expands a set-returning function before DISTINCT ON.
-- setup
CREATE TABLE shipment (id int PRIMARY KEY, route int, stops int);
INSERT INTO shipment VALUES (1,1,7),(2,2,8);
-- query
(SELECT DISTINCT ON (route) unnest(ARRAY[stops, stops]) AS n FROM shipment ORDER BY route, id) EXCEPT ALL SELECT 8
-- step
UPDATE shipment SET stops = stops + 1;
