-- about: Changed rows with nearby keys are found by one range scan, which also passes over unchanged rows.
-- setup
CREATE TABLE line (basket bigint, place int, amount int, PRIMARY KEY (basket, place));
INSERT INTO line
SELECT basket, place, place
  FROM unnest('{-9223372036854775808,-2,-1,0,1,2,5,2147483647,2147483648,4294967296,4294967297,9223372036854775807}'::bigint[]) basket,
       generate_series(1, 40) place;
CREATE TABLE item (id int PRIMARY KEY, amount int);
INSERT INTO item SELECT id, id FROM generate_series(-100, 100) id;
-- query
SELECT basket, place, amount FROM line UNION ALL SELECT NULL, id, amount FROM item
-- step
UPDATE line SET amount = -amount WHERE place <= 3 OR place > 36;
UPDATE item SET amount = 0 WHERE id % 2 = 0;
-- step
BEGIN;
DELETE FROM line WHERE place % 2 = 0;
INSERT INTO line SELECT basket, place + 1, 7 FROM line WHERE place % 4 = 1;
UPDATE line SET amount = amount + 1;
DELETE FROM item WHERE id % 3 = 0;
UPDATE item SET id = id - 1 WHERE id % 3 = 1;
UPDATE item SET amount = amount + 1 WHERE id > 0;
COMMIT;
-- step
DELETE FROM line WHERE basket <> 1;
DELETE FROM item WHERE id < 50;
