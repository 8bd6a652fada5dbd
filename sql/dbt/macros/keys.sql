{#- The start of the column's hour, day, week, month, quarter or year, cut in `time_zone` or else in UTC. -#}
{% macro period(column, unit, time_zone=none) -%}
    {%- do crosstally._check('period', [unit], crosstally._units()) -%}
    {#- Warehouses differ on anything but a name: to PostgreSQL, +05:30 is west of Greenwich. -#}
    {%- if time_zone is not none and time_zone not in modules.pytz.all_timezones_set -%}
        {{ exceptions.raise_compiler_error(
            "crosstally: unknown time zone " ~ time_zone ~ ". Give a name such as Europe/Paris."
        ) }}
    {%- endif -%}
    {%- set zone = none if time_zone == 'UTC' else crosstally._zone_links().get(time_zone, time_zone) -%}
    {{ adapter.dispatch('period_start', 'crosstally')(column, unit, zone) }}
{%- endmacro %}

{#- The range that the column falls in, closed on the left: '<18', '[18, 40)' or '>=40'. Null and NaN give null. -#}
{% macro bins(column, edges) -%}
    {%- if not edges or edges | reject('number') | list or edges | list != edges | unique | sort -%}
        {{ exceptions.raise_compiler_error("crosstally: bins needs a list of rising numbers, not " ~ edges ~ ".") }}
    {%- endif -%}
    case
        {%- for edge in edges %}
        when ({{ column }}) < {{ edge }} then '{{ '<%s' % edge if loop.first else '[%s, %s)' % (loop.previtem, edge) }}'
        {%- endfor %}
        {#- Many warehouses hold NaN to be above every number. #}
        when lower(cast(coalesce({{ column }}, 0) as {{ dbt.type_string() }})) = 'nan' then null
        when ({{ column }}) >= {{ edges[-1] }} then '>={{ edges[-1] }}'
    end
{%- endmacro %}
