name: crosstally
version: "0.3.0"
config-version: 2
require-dbt-version: ">=1.7.0"
