# Runs each file in t/cases on foreign tables, with freshet_decoder and pgoutput concurrently.
use strict;
use warnings;

use Freshet::Cases;
use Freshet::Database;
use Freshet::Loopback;
use Freshet::Server;
use Test::More;

# These cases cannot run on foreign tables: those have no primary key for GROUP BY, do not gain
# columns added remotely, and do not pass ONLY to the remote server.
my %unsupported_cases = map { $_ => 1 }
  qw(group_key_with_subquery inheritance_children whole_row_reference_blocks_add_column);

my $node = start_server('remote_cases');
my $database = Freshet::Database->new($node);
my $has_generated_columns = $node->safe_psql('postgres', 'SHOW server_version_num') >= 180_000;

# Runs one case, and compares the results after each of @steps.
sub run_case
{
	my ($name, $setup, $query, $mode, @steps) = @_;

	return if $unsupported_cases{$name};
	my @servers = ('plugin', $setup =~ /STORED/ && !$has_generated_columns ? () : 'pgoutput');
	my $set_replica_identity = q{CALL loopback.set_replica_identity('public');};

	$database->run_sql("$setup; $set_replica_identity" . join '', map { <<~"SQL" } @servers);
		CALL loopback.create_foreign_schema('public', '$_', '$_');
		SET search_path = $_, public;
		@{[ Freshet::Database::build_create_statement('result', $query, $mode) ]}
		SQL
	$database->set_expected_query("$_.result", $query) for @servers;
	$database->assert_matches_query("$name: initial result");
	$database->assert_matches_query("$name: step $_", "$steps[$_ - 1]; $set_replica_identity")
	  for 1 .. @steps;
	is( $database->run_sql(
			q{SELECT string_agg(DISTINCT plugin || ' ' || server, ' ') FROM freshet.source_status}),
		join(' ', 'freshet_decoder plugin', ('pgoutput pgoutput') x $#servers),
		"$name: each server uses the expected output plugin");

	$database->run_sql('DROP TABLE ' . join ', ', map { "$_.result" } @servers);
	$database->wait_until('SELECT count(*) = 0 FROM pg_replication_slots');
	return;
}

add_loopback($database);
for_each_case($database->start_applier, \&run_case);

done_testing();
