-- Exports the status views as metrics and notifications.

-- Returns the rows of the status views that the caller may see, in Prometheus's text format.
CREATE FUNCTION metrics() RETURNS text LANGUAGE sql SET jit = off
BEGIN ATOMIC
    WITH source AS MATERIALIZED (TABLE source_status),
    stream_table AS MATERIALIZED (TABLE stream_tables),
    sample (name, help, labels, value) AS (
        SELECT name, help, '{}'::jsonb, value FROM applier_status, LATERAL (VALUES
            ('applier_running', 'Whether an applier serves the database.', is_running::int::numeric),
            ('batches_total', 'Batches applied.', batches),
            ('rows_decoded_total', 'Changed rows received.', rows_decoded),
            ('poll_duration_seconds', 'How long the last batch took.', extract(epoch FROM poll_duration)),
            ('xmin_age_seconds', 'How far Freshet holds back vacuum.', coalesce(extract(epoch FROM xmin_age), 0)),
            ('cost_cache_hits_total', 'Cost cache hits.', cost_cache_hits),
            ('cost_cache_misses_total', 'Cost cache misses.', cost_cache_misses),
            ('cost_cache_collisions_total', 'Cost cache entries that evicted another.', cost_cache_collisions)
        ) m (name, help, value)
        UNION ALL
        SELECT name, help, jsonb_build_object('slot', slot_name), max(value) FROM source, LATERAL (VALUES
            ('slot_active', 'Whether the slot is being read.', slot_active::int),
            ('slot_lag_bytes', 'WAL that the slot has not confirmed.', slot_lag_bytes),
            ('retained_wal_bytes', 'WAL that the slot retains.', retained_wal_bytes)
        ) m (name, help, value) WHERE slot_name IS NOT NULL GROUP BY name, help, slot_name
        UNION ALL
        SELECT name, help, jsonb_build_object('source', get_qualified_name(s.source)), value
          FROM source s, LATERAL (VALUES
            ('source_blocked', 'Whether the source is blocked.', (status = 'blocked')::int),
            ('source_loaded_ratio', 'The fraction of the source that is loaded.', load_progress),
            ('mirror_bytes', 'The size of the private copies of the source.', mirror_bytes)
        ) m (name, help, value)
        UNION ALL
        SELECT m.name, help, labels || jsonb_build_object('table', get_qualified_name(t.name)), value
          FROM stream_table t, LATERAL (VALUES
            ('table_status', 'The status of the stream table.', jsonb_build_object('status', status), 1),
            ('staleness_seconds', 'An upper bound on the age of the state shown.', '{}', extract(epoch FROM staleness)),
            ('refreshes_total', 'Refreshes of the stream table.', '{"strategy": "incremental"}', incremental_refreshes),
            ('refreshes_total', 'Refreshes of the stream table.', '{"strategy": "full"}', full_refreshes)
        ) m (name, help, labels, value)
        UNION ALL
        SELECT 'fallback_tables', 'Stream tables that are recomputed, wholly or in part.',
               jsonb_build_object('reason', fallback_reason), count(*)
          FROM stream_table WHERE fallback_reason IS NOT NULL GROUP BY fallback_reason
        UNION ALL
        SELECT 'health_findings', 'Findings of freshet.health_check.',
               jsonb_build_object('check', check_name, 'severity', severity), count(*)
          FROM health_check() GROUP BY check_name, severity),
    metric_family (lines) AS (
        SELECT format(E'# HELP freshet_%1$s %2$s\n# TYPE freshet_%1$s %3$s\n%4$s', name, help,
                      CASE WHEN name ~ '_total$' THEN 'counter' ELSE 'gauge' END,
                      string_agg(format(E'freshet_%s%s %s\n', name, label_text, sample.value), '' ORDER BY label_text))
          FROM sample, LATERAL (
              SELECT '{' || string_agg(format('%s="%s"', key, escaped), ',') || '}'
                FROM jsonb_each_text(labels) pair (key, label),
                     replace(regexp_replace(label, '[\\"]', '\\\&', 'g'), E'\n', '\n') escaped) l (label_text)
         WHERE sample.value IS NOT NULL GROUP BY name, help ORDER BY name)
    SELECT string_agg(lines, '') FROM metric_family;
END;

-- Sends a notification for each status that is not in `known_statuses`, and returns all statuses. Any role
-- can listen, so reasons are omitted. It locks source_db first, as DROP EXTENSION does, to avoid a deadlock.
CREATE FUNCTION notify_status_changes(known_statuses jsonb) RETURNS jsonb LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statuses jsonb;
BEGIN
    LOCK freshet.source_db IN ACCESS SHARE MODE;
    statuses := to_jsonb(ARRAY(
        SELECT jsonb_build_object('stream_table', name, 'status', status) FROM freshet.stream_tables
        UNION ALL
        SELECT jsonb_build_object('source', source, 'status', status) FROM freshet.source_status));
    PERFORM pg_notify('freshet_status', changed_status::text)
       FROM (SELECT jsonb_array_elements(statuses)
             EXCEPT SELECT jsonb_array_elements(known_statuses)) n (changed_status);
    RETURN statuses;
END $$;
