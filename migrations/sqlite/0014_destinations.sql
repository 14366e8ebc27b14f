-- A destination is now JSON. Those of waiting jobs are forgotten, which only makes them share their workers.
UPDATE jobs SET destination = '"none"';
