# Runs each test case in t/cases against local source tables, read in place and through mirrors.
use strict;
use warnings;

use Freshet::Cases;
use Freshet::Database;
use Freshet::Server;
use JSON::PP;
use Test::More;

# Cases that may need a full refresh: either the delta query raises an error that the defining query
# does not, or a source is reloaded.
my %may_rebuild = map { $_ => 1 } qw(add_column_with_default division_on_pairs_that_never_coexisted
  error_guarded_by_case extremes_wider_than_btree_page inheritance_children
  whole_row_reference_blocks_add_column);

my $database = Freshet::Database->new(start_server('cases'))->start_applier;

# Vacuum runs after each step, without waiting for the applier.
my $vacuum_sources =
  qq{;\nSELECT DISTINCT 'VACUUM FREEZE ' || source::regclass::text FROM freshet.table_source \\gexec\n};

# With the statistics that VACUUM stores, PostgreSQL swaps the inputs of this case's INTERSECT.
my $case_without_vacuum = 'set_operations_keep_left_binary_image';

# Creates "mirrored", and "result", which reads in place unless that is refused.
sub create_stream_tables
{
	my ($query, $mode) = @_;
	my $create_table = sub {
		my ($name, $access) = @_;
		local $Freshet::Database::source_access = $access;

		$database->create_stream_table($name, $query, $mode);
		return 1;
	};

	$create_table->('mirrored', 'mirror');
	return if eval { $create_table->('result', 'in_place') };
	die $@ unless $@ =~ /cannot read table .* in place/;
	$create_table->('result', 'auto');
	return;
}

# Runs one case, comparing the stream tables with $query after each of @steps.
sub run_case
{
	my ($name, $setup, $query, $mode, @steps) = @_;

	$database->run_sql($setup);
	create_stream_tables($query, $mode);

	is($database->get_differences, '', "$name: matches its query after creation");
	$database->assert_matches_query("$name: matches its query after the initial load");
	$database->assert_matches_query("$name: matches its query after step $_",
		$steps[ $_ - 1 ] . ($name eq $case_without_vacuum ? '' : $vacuum_sources))
	  for 1 .. @steps;
	ok( eval {
			JSON::PP->new->decode(
				$database->run_sql(q{SELECT freshet.explain_stream_table('result', 'json', true)}));
		},
		"$name: explain_stream_table returns valid JSON") or diag $@;

	# In place, old rows are not read across a change of storage.
	for my $table ('mirrored', (grep { /TRUNCATE|VACUUM FULL/ } @steps) ? () : 'result')
	{
		is($database->get_table_status($table, 'full_refreshes'),
			0, "$name: $table needed no full refresh")
		  if $mode eq 'differential' && !$may_rebuild{$name};
	}
	return;
}

# A stream table that outlasts the cases keeps the slot from being recreated for each.
$database->run_sql(
	q{CREATE SCHEMA kept; CREATE TABLE kept.source (); SELECT freshet.create_stream_table('kept.copy', 'TABLE kept.source')}
);
for_each_case($database, \&run_case);

done_testing();
