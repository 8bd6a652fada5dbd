{#- A row for each class, then for each of `averages`. Columns are SQL, as elsewhere in dbt: quote them if needed. -#}
{% macro classification_report(
    relation, actual, predicted, by=[], weight=none, metrics=['precision', 'recall', 'f1', 'accuracy'],
    averages=[], missing='error', zero_division=0, where=none
) %}
    {%- set by = crosstally._named(by) -%}
    {%- do crosstally._check('metric', metrics, crosstally._metrics()) -%}
    {%- do crosstally._check('average', averages, crosstally._averages()) -%}
    {%- set stages = adapter.dispatch('classification_metrics_stages', 'crosstally') -%}
    {{ crosstally._with(stages, relation, actual, predicted, by, weight, where, missing, zero_division) }}
    select
        {{ crosstally._shown_keys(by) }}
        {% if averages %}s.out_scope as {{ crosstally._name('scope') }}, {% endif %}
        s.out_label as {{ crosstally._name('label') }}
        {%- for metric in (metrics + ['support']) | unique %},
        {{ crosstally._figure(metric, metric in crosstally._counts() and weight is none) }}
        {%- endfor %}
    from ct_result as s
    where s.out_scope in ('{{ (['class'] + averages) | join("', '") }}')
{% endmacro %}

{#- A row for each cell of the confusion matrix that occurs. -#}
{% macro confusion_counts(relation, actual, predicted, by=[], weight=none, missing='error', where=none) %}
    {%- set by = crosstally._named(by) -%}
    {%- set stages = adapter.dispatch('confusion_counts_stages', 'crosstally') -%}
    {{ crosstally._with(stages, relation, actual, predicted, by, weight, where, missing, 0) }}
    select
        {{ crosstally._shown_keys(by) }}
        s.out_actual as actual,
        s.out_predicted as predicted,
        {{ crosstally._figure('count', weight is none) }}
    from ct_result as s
{% endmacro %}

{#- Fails where the metric is under the threshold or undefined, for each group with nothing to score, and if there
    are no rows. `scope` is an average, or "class" for each class. -#}
{% test metric_at_least(
    model, actual, predicted, metric, threshold, scope='macro', by=[], weight=none, missing='error', where=none
) %}
    {%- set by = crosstally._named(by) -%}
    {%- set keys = crosstally._keys('s', by) -%}
    {%- set figures = [metric, 'support'] | unique | list -%}
    {%- do crosstally._check('metric', [metric], crosstally._metrics()) -%}
    {%- do crosstally._check('scope', [scope], ['class'] + crosstally._averages()) -%}
    {%- if metric in crosstally._lower_is_better() -%}
        {{ exceptions.raise_compiler_error(
            "crosstally: a lower " ~ metric ~ " is better, so metric_at_least would pass the worst models. "
            ~ "Test a metric that rises as the model improves, such as accuracy, recall or specificity."
        ) }}
    {%- endif -%}
    {#- A mean would skip an undefined class and so rise. There the class counts as 0, as it does in the report. -#}
    {%- set zero_division = 0 if scope in ('macro', 'weighted') else none -%}
    {%- set stages = adapter.dispatch('classification_metrics_stages', 'crosstally') -%}
    {{ crosstally._with(stages, model, actual, predicted, by, weight, where, missing, zero_division) }},
    {#- A group whose rows were all left out has cells but no result, so each group also gets a row from its cells. #}
    ct_listed as (
        select {{ keys }}, 1 as scored, s.out_label{% for name in figures %}, s.out_{{ name }}{% endfor %}
        from ct_result as s
        where s.out_scope = '{{ scope }}'
        union all
        select {{ keys }}, 0, null{{ ', null' * figures | length }}
        from ct_cells as s
        group by {{ keys }}
    ),
    ct_judged as (
        select s.*, 1 as one, case
            when s.scored = 0 then max(s.scored) over (partition by {{ keys }})
            {#- Many warehouses hold NaN to be above every number. #}
            when s.out_{{ metric }} between {{ threshold }} and 1e308
                and sum(s.out_support) over (partition by {{ keys }}) > 0 then 1
        end as passed
        from ct_listed as s
    )
    select
        {{ crosstally._shown_keys(by) }}
        '{{ scope }}' as {{ crosstally._name('scope') }},
        s.out_label as {{ crosstally._name('label') }}
        {%- for name in figures %}, s.out_{{ name }} as {{ crosstally._name(name) }}{% endfor %}
    from (select 1 as one) as expected
    left join ct_judged as s on s.one = expected.one
    where coalesce(s.passed, 0) = 0
{% endtest %}

{#- A row for each group, from one score column. `pos_label` is SQL, like the columns: "'fraud'" or 'true'. -#}
{% macro score_report(
    relation, actual, score, by=[], weight=none, metrics=['roc_auc', 'average_precision', 'log_loss', 'brier'],
    pos_label=none, missing='error', where=none
) %}
    {%- set by = crosstally._named(by) -%}
    {%- do crosstally._check('metric', metrics, crosstally._score_metrics()) -%}
    {%- set stages = adapter.dispatch('score_metrics_stages', 'crosstally') -%}
    {{ crosstally._stages(stages, relation, actual, score, by, weight, where, missing, pos_label) }}
    select
        {{ crosstally._shown_keys(by) }}
        {%- for metric in (metrics + ['support']) | unique %}
        {{ crosstally._figure(metric, metric == 'support' and weight is none) }}{{ ',' if not loop.last }}
        {%- endfor %}
    from ct_result as s
{% endmacro %}

{#- Fails where the metric is past its limit or undefined, for each group with nothing to score, and if there are no
    rows. A loss takes `at_most`, and any other metric `at_least`. -#}
{% test score_within(
    model, actual, score, metric, at_least=none, at_most=none, by=[], weight=none, pos_label=none, missing='error',
    where=none
) %}
    {%- set by = crosstally._named(by) -%}
    {%- set keys = crosstally._keys('s', by) -%}
    {%- do crosstally._check('metric', [metric], crosstally._score_metrics()) -%}
    {%- set is_loss = metric in crosstally._score_losses() -%}
    {%- if (at_most if is_loss else at_least) is none -%}
        {{ exceptions.raise_compiler_error(
            "crosstally: give " ~ metric ~ (" at_most" if is_loss else " at_least") ~ ", or the worst models would pass."
        ) }}
    {%- endif -%}
    {%- set stages = adapter.dispatch('score_metrics_stages', 'crosstally') -%}
    {{ crosstally._stages(stages, model, actual, score, by, weight, where, missing, pos_label) }},
    ct_listed as (
        select {{ keys }}, s.out_{{ metric }} as figure from ct_result as s
        union all
        select {{ keys }}, null from ct_cells as s group by {{ keys }}
    ),
    ct_judged as (select {{ keys }}, 1 as one, max(s.figure) as figure from ct_listed as s group by {{ keys }})
    select {{ crosstally._shown_keys(by) }} s.figure as {{ crosstally._name(metric) }}
    from (select 1 as one) as expected
    left join ct_judged as s on s.one = expected.one
    where case
        when s.one = 1 and s.figure between {{ at_least or 0 }} and {{ '1e308' if at_most is none else at_most }} then 1
        else 0
    end = 0
{% endtest %}

{#- A generated WITH clause. Its first stage, `ct_cells`, counts the rows, and its last is `ct_result`. -#}
{% macro _with(stages, relation, actual, predicted, by, weight, where, missing, zero_division) -%}
    {%- do crosstally._check('zero_division', [zero_division], [0, 1, none]) -%}
    {%- set option = 'null' if zero_division is none else zero_division -%}
    {{ crosstally._stages(stages, relation, actual, predicted, by, weight, where, missing, option) }}
{%- endmacro %}

{#- `option` is the stages' own: zero_division for labels, and pos_label for scores. -#}
{% macro _stages(stages, relation, actual, predicted, by, weight, where, missing, option) -%}
    {%- do crosstally._check('missing', [missing], ['error', 'drop', 'wrong']) -%}
    {%- set rows %}
        select {% for name, key in by or [(none, 1)] %}{{ key }} as by{{ loop.index }}, {% endfor %}
            {{ actual }} as actual, {{ predicted }} as predicted, {{ weight or 1 }} as weight
        from {{ relation }}
        {% if where %}where {{ where }}{% endif %}
    {% endset -%}
    {{ stages(rows, by, missing, option) }}
{%- endmacro %}

{#- (name, SQL) for each key. `by` is a column, a mapping of names to SQL, or a list of those. -#}
{% macro _named(by) %}
    {%- set pairs = [] -%}
    {%- for key in ([by] if by is string or by is mapping else by or []) -%}
        {%- do pairs.extend(key.items() if key is mapping else [(key, key)]) -%}
    {%- endfor -%}
    {{ return(pairs) }}
{% endmacro %}

{% macro _keys(stage, by) -%}
    {% for key in by or [1] %}{{ stage }}.by{{ loop.index }}{{ ', ' if not loop.last }}{% endfor %}
{%- endmacro %}

{% macro _shown_keys(by) -%}
    {% for name, key in by %}s.by{{ loop.index }} as {{ name }}, {% endfor %}
{%- endmacro %}

{% macro _figure(name, whole) -%}
    {{ 'cast(s.out_%s as %s)' | format(name, dbt.type_bigint()) if whole else 's.out_' ~ name }} as {{ crosstally._name(name) }}
{%- endmacro %}

{#- `precision` and `count` are keywords, so names are quoted, in the case that the warehouse folds to. -#}
{% macro _name(name) -%}
    {{ adapter.quote(name | upper if target.type == 'snowflake' else name) }}
{%- endmacro %}

{% macro _check(what, given, choices) %}
    {%- for value in given if value not in choices -%}
        {{ exceptions.raise_compiler_error("crosstally: unknown " ~ what ~ " " ~ value ~ ". Choose from " ~ choices) }}
    {%- endfor -%}
{% endmacro %}
