{{ config(materialized='table') }}

{{ crosstally.classification_report(ref('predictions'), 'y', 'yhat', by={
    'week': crosstally.period('day', 'week', time_zone='Europe/Paris'),
    'p_eight': crosstally.bins('p_eight', [0.1, 0.9]),
}) }}
