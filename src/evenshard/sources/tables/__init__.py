"""Tables: CSV, Parquet, and pandas or Arrow tables in memory."""
