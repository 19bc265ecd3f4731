-- Runs once for each key, with the key in place of s3://KEY.
SELECT 's3://KEY' AS file, count(*) AS trips, sum(fare) AS fares
FROM parquet_scan('s3://KEY');
