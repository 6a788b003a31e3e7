{#
  Materializes a model as a stream table. alter_stream_table does not rebuild a table whose new
  query is equivalent, so running an unchanged model rebuilds nothing.
#}
{% materialization stream_table, adapter='postgres' %}
  {%- set target_relation = this.incorporate(type='table') -%}
  {%- set name = freshet.literal(target_relation.include(database=false)) -%}
  {%- set options -%}
    schedule => {{ freshet.literal(config.get('schedule', 'continuous')) }},
    refresh_mode => {{ freshet.literal(config.get('refresh_mode', 'auto')) }},
    source_access => {{ freshet.literal(config.get('source_access', 'auto')) }}
  {%- endset -%}

  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks, inside_transaction=true) }}

  {#- dbt's cache does not know that replacing a view has dropped the stream tables that read it. -#}
  {%- set state = run_query(
        'SELECT to_regclass(' ~ name ~ ') IS NOT NULL, EXISTS ('
        ~ 'SELECT FROM freshet.stream_tables WHERE name = to_regclass(' ~ name ~ '))')[0] -%}
  {%- set existing = load_cached_relation(this) if state[0] else none -%}
  {%- set is_kept = state[1] and not should_full_refresh() -%}
  {% call statement('main') %}
    {% if is_kept %}
      SELECT freshet.alter_stream_table({{ name }}, {{ freshet.literal(sql) }}, {{ options }})
    {% else %}
      {% if existing is not none %}{{ get_drop_sql(existing) }};{% endif %}
      SELECT freshet.create_stream_table({{ name }}, {{ freshet.literal(sql) }}, {{ options }},
                                         initialize => {{ config.get('initialize', true) }})
    {% endif %}
  {% endcall %}

  {% do freshet.sync_indexes(target_relation, name) %}
  {% do apply_grants(target_relation, config.get('grants'), should_revoke=is_kept) %}
  {% do persist_docs(target_relation, model) %}
  {{ run_hooks(post_hooks, inside_transaction=true) }}
  {{ adapter.commit() }}
  {{ run_hooks(post_hooks, inside_transaction=false) }}
  {{ return({'relations': [target_relation]}) }}
{% endmaterialization %}

{#
  Creates the model's configured indexes, and drops those no longer configured. An index's name is a
  hash of its table and configuration, so an unchanged index is kept.
#}
{% macro sync_indexes(relation, name) %}
  {%- set statements = {} -%}
  {%- for raw_index in config.get('indexes', []) -%}
    {%- set index = adapter.parse_index(raw_index) -%}
    {%- set definition = ('USING ' ~ index.type if index.type else '') ~ ' (' ~ index.columns | join(', ') ~ ')' -%}
    {%- set index_name = 'dbt_' ~ local_md5(relation ~ index.unique ~ definition) -%}
    {%- do statements.update({index_name: 'CREATE ' ~ ('UNIQUE ' if index.unique else '') ~ 'INDEX '
                                          ~ index_name ~ ' ON ' ~ relation ~ ' ' ~ definition}) -%}
  {%- endfor -%}
  {%- set existing_indexes = run_query(
        'SELECT relname::text, indexrelid::regclass::text FROM pg_index JOIN pg_class ON oid = indexrelid'
        ~ ' WHERE indrelid = to_regclass(' ~ name ~ ") AND relname ~ '^dbt_[0-9a-f]{32}$'") -%}
  {%- for index_name, qualified_name in existing_indexes -%}
    {%- if statements.pop(index_name, none) is none -%}
      {%- do run_query('DROP INDEX ' ~ qualified_name) -%}
    {%- endif -%}
  {%- endfor -%}
  {%- for statement in statements.values() -%}
    {%- do run_query(statement) -%}
  {%- endfor -%}
{% endmacro %}

{# Quotes text as a SQL string literal. #}
{% macro literal(text) -%}
  E'{{ text | string | replace('\\', '\\\\') | replace("'", "''") }}'
{%- endmacro %}
