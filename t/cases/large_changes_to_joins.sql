-- about: A change of thousands of rows scans small join inputs in full and probes large ones.
-- setup
CREATE TABLE shop (code text PRIMARY KEY, town int);
CREATE TABLE town (id bigint PRIMARY KEY, size numeric);
CREATE TABLE sale (id int PRIMARY KEY, shop varchar(9), amount numeric);
INSERT INTO town SELECT id, id % 3 FROM generate_series(1, 20000) id;
INSERT INTO shop SELECT 's' || n, nullif(n % 50, 7) FROM generate_series(1, 1200) n;
INSERT INTO sale SELECT id, 's' || nullif(id % 1300, 5), id % 10 FROM generate_series(1, 3000) id;
-- query
SELECT size, count(*) AS sales, count(code) AS known, sum(amount) AS total
  FROM sale LEFT JOIN (shop JOIN town ON town.id = shop.town AND size < 2) ON code = sale.shop
 GROUP BY size
-- step
UPDATE sale SET amount = amount + 1 WHERE id % 2 = 0;
-- step
BEGIN;
UPDATE shop SET town = town + 1;
UPDATE town SET size = (size + 1) % 3 WHERE id < 1500;
DELETE FROM sale WHERE id > 1500;
COMMIT;
-- step
INSERT INTO sale SELECT id, 's1', 1 FROM generate_series(4000, 6000) id;
DELETE FROM shop WHERE code > 's1';
