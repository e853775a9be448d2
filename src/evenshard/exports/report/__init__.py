"""report.html: one offline page, whose size has a bound whatever the dataset holds."""
