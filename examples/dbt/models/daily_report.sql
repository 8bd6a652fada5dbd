{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='day') }}

{#- The last stored day may have been unfinished, so it is scored again, and its rows are replaced. -#}
{% set recent %}day >= (select coalesce(max(day), date '1900-01-01') from {{ this }}){% endset %}

{{ crosstally.classification_report(
    ref('predictions'), 'y', 'yhat', by='day', averages=['macro'], where=recent if is_incremental() else none
) }}
