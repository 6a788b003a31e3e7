# Reads the test cases in t/cases (see its README). The environment variable CASES is a regular
# expression that selects cases by file name.
package Freshet::Cases;

use strict;
use warnings;

use Exporter qw(import);
use File::Basename;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT = qw(for_each_case);

# Cases with a recursion that has no delta rule.
my %recomputed_cases =
  map { $_ => 1 } qw(recursion_stopped_by_limit recursive_term_with_inner_cte_used_twice);

# Drops the schemas of the last case, with its stream tables.
sub _reset_database
{
	my ($database) = @_;

	$database->remove_expected_query(keys %{ $database->{queries} });
	$database->run_sql(<<~'SQL');
		SET client_min_messages = warning;
		SELECT format('DROP SCHEMA %s CASCADE', string_agg(quote_ident(nspname), ', ')) FROM pg_namespace
		 WHERE nspname !~ '^(pg_|freshet|information_schema$|loopback$|kept$)' \gexec
		CREATE SCHEMA public;
		SQL
	return;
}

# Calls $callback with each case's name, setup, query, refresh mode and steps, and then empties
# $database. An exception counts as a failed test, and the remaining cases still run.
sub for_each_case
{
	my ($database, $callback) = @_;
	my $name_pattern = $ENV{CASES} // '';

	for my $file (grep { /$name_pattern/ } glob 't/cases/*.sql')
	{
		my $name = basename($file, '.sql');
		my (undef, $setup, $query, @steps) = split /^-- (?:setup|query|step)\b.*\n/m,
		  slurp_file($file);
		my $mode = $recomputed_cases{$name} ? 'auto' : 'differential';

		eval { $callback->($name, $setup, $query, $mode, @steps); 1 } or fail("$name: $@");
		_reset_database($database);
	}
	return;
}

1;
