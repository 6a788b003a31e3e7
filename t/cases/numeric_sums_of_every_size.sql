-- about: Sums of numerics are exact both below and above the magnitude limit for integer accumulation.
-- setup
CREATE TABLE amount (id serial PRIMARY KEY, digits int, scale int, value numeric);
INSERT INTO amount (digits, scale, value)
SELECT digits, scale, round(sign * (mantissa || 'e' || digits)::numeric, scale)
  FROM generate_series(-12, 22) digits, unnest('{0,1,2,3,4,5,8,9,16,17,63,64}'::int[]) scale,
       unnest('{0,1,0.99999999999999999999,1.2345678901234567890123}'::text[]) mantissa,
       unnest('{1,-2}'::int[]) sign;
-- query
SELECT digits, scale, sum(value) AS total, avg(value) AS mean, var_pop(value) AS spread
  FROM amount GROUP BY CUBE (digits, scale)
-- step
UPDATE amount SET value = -value WHERE id % 3 = 0;
-- step
UPDATE amount SET value = value * 10000 WHERE id % 5 = 0;
-- step
DELETE FROM amount WHERE digits > 10 OR id % 2 = 0;
