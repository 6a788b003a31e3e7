-- about: variance and stddev have the server's result scale for each exact type, and floats and NaN can be retracted.
-- setup
CREATE TABLE reading (id int PRIMARY KEY, g int, a int2, b int8, n numeric, f float8);
INSERT INTO reading VALUES (1,1,1,9000000000000000000,0.001,1), (2,1,3,-9000000000000000000,12345.6789,3), (3,2,5,5,1e-30,5);
-- query
SELECT g, stddev(a) AS a, var_pop(b) AS b, stddev_pop(b) AS b2, stddev_samp(n) AS n, variance(n) AS n2,
       var_pop(f) AS f, stddev_pop(f::float4) AS f2 FROM reading GROUP BY g
-- step
INSERT INTO reading VALUES (4,2,7,8,'NaN','Infinity');
-- step
UPDATE reading SET n = 3e-30, f = 9 WHERE id = 4;
-- step
UPDATE reading SET n = 2 WHERE id <= 2;
