# Loopback foreign servers: stream tables read their own database's tables as remote sources, so the
# local tables remain the test oracle. Server "plugin" streams with freshet_decoder; server
# "pgoutput" cannot load that library and falls back to pgoutput.
package Freshet::Loopback;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Server;

our @EXPORT = qw(add_loopback);

my $SETUP_SQL = <<'SQL';
CREATE SCHEMA loopback;
CREATE EXTENSION postgres_fdw SCHEMA loopback;

-- Sets REPLICA IDENTITY FULL on each table in source_schema that has no replica identity, because
-- such a table is not added to the publication for pgoutput.
CREATE PROCEDURE loopback.set_replica_identity(source_schema name) LANGUAGE plpgsql AS $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN SELECT oid FROM pg_class
                     WHERE relnamespace = source_schema::regnamespace AND freshet.lacks_identity(oid) LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
    END LOOP;
END $$;

-- Creates foreign_schema with a foreign table for each table in source_schema, and recreates the
-- views of source_schema over those foreign tables.
CREATE PROCEDURE loopback.create_foreign_schema(source_schema name, foreign_schema name, server name) LANGUAGE plpgsql
SET search_path = '' AS $$
DECLARE
    view_definitions text[];
BEGIN
    PERFORM set_config('search_path', source_schema, true);
    view_definitions := ARRAY(SELECT format('CREATE VIEW %I AS %s', relname, pg_get_viewdef(oid)) FROM pg_class
                    WHERE relnamespace = source_schema::regnamespace AND relkind = 'v' ORDER BY oid);
    EXECUTE (SELECT format('CREATE SCHEMA %1$I; IMPORT FOREIGN SCHEMA %2$I LIMIT TO (%3$s) FROM SERVER %4$I INTO %1$I',
                           foreign_schema, source_schema, string_agg(quote_ident(relname), ', '), server)
               FROM pg_class WHERE relnamespace = source_schema::regnamespace AND relkind IN ('r', 'p'));
    PERFORM set_config('search_path', foreign_schema || ', ' || source_schema, true);
    EXECUTE array_to_string(view_definitions, ';');
END $$;
SQL

# Creates the schema loopback and the foreign servers "plugin" and "pgoutput" in $database.
sub add_loopback
{
	my ($database) = @_;
	my $node = $database->{node};
	my $connection_options = sprintf q{host '%s', port '%s', dbname '%s'}, $node->host, $node->port,
	  $database->{name};

	$node->safe_psql(
		'postgres',
		"CREATE ROLE plugin LOGIN SUPERUSER; CREATE ROLE pgoutput LOGIN SUPERUSER;
		ALTER ROLE pgoutput SET dynamic_library_path = '" . create_library_path_without_plugin() . q{'}
	) unless $node->safe_psql('postgres', q{SELECT to_regrole('pgoutput')});

	# connect_timeout differs because servers with identical options would share a replication slot.
	$database->run_sql($SETUP_SQL . join '', map { <<~"SQL" } qw(plugin pgoutput));
		CREATE SERVER $_ FOREIGN DATA WRAPPER postgres_fdw
		    OPTIONS ($connection_options, connect_timeout '@{[ 10 + length ]}');
		CREATE USER MAPPING FOR CURRENT_USER SERVER $_ OPTIONS (user '$_');
		SQL
	return;
}

1;
