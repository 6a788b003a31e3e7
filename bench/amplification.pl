# Measures the write amplification of maintaining an aggregate under UPDATEs, by source width, with
# and without a primary key. BENCH_ROWS sets the row count; each commit updates a twentieth.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;

my $row_count = get_setting('rows', 20_000);
my $commit_count = 20;

# A HOT update writes no index entry.
my $totals_sql = q{
	SELECT pg_current_wal_insert_lsn() - '0/0',
	       sum((n_tup_ins + n_tup_upd - n_tup_hot_upd) * (SELECT count(*) FROM pg_index WHERE indrelid = relid)),
	       sum(n_tup_upd + n_tup_del)
	  FROM pg_stat_user_tables};
my $storage_sql = q{SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables};

my @names = Freshet::Bench::System->list_installed_systems(qw(baseline freshet pg_ivm pg_trickle));
my %systems =
  map { $_ => Freshet::Bench::System->new($_, 'autovacuum = off', 'full_page_writes = off') }
  @names;
my @report_rows;

for my $has_primary_key (1, 0)
{
	for my $column_count (5, 20, 50)
	{
		push @report_rows,
		  [
			"$column_count columns, " . ($has_primary_key ? 'primary key' : 'no key'),
			$_,
			measure_amplification($systems{$_}, $column_count, $has_primary_key)
		  ]
		  for @names;
	}
}
print_lines(
	"Per updated row ($row_count rows), including the writes to the source. The aggregate reads two columns."
);
print_server_info($systems{freshet}{node});
print_table([ 'source', 'system', 'WAL bytes', 'index entries', 'dead tuples', 'stored bytes' ],
	@report_rows);
$systems{$_}->stop_server for @names;

# Returns the columns of $totals_sql. Restarts the server first, because backends flush their
# statistics at exit.
sub read_totals
{
	my ($system) = @_;

	$system->{database}->stop_applier;
	$system->{node}->restart;
	$system->reconnect_client;
	$system->{database}->start_applier if $system->{name} eq 'freshet';
	return split /\|/, $system->run_sql($totals_sql);
}

# Updates every row of a new source once. Returns WAL bytes, index entries, dead tuples and stored
# bytes, each per row.
sub measure_amplification
{
	my ($system, $column_count, $has_primary_key) = @_;
	my $extra_columns = join '', map { ", id + $_ AS other_$_" } 4 .. $column_count;

	$system->run_sql(
		"CREATE TABLE item AS SELECT id, id % 100 AS kind, 0 AS amount $extra_columns FROM generate_series(1, $row_count) id;
		ALTER TABLE item " . ($has_primary_key ? 'ADD PRIMARY KEY (id)' : 'REPLICA IDENTITY FULL'));
	$system->create_stream_table('total',
		'SELECT kind, sum(amount) AS amount FROM item GROUP BY kind');
	$system->sync_results;
	my @before = read_totals($system);
	$system->measure_visibility_latency(
		"UPDATE item SET amount = amount + id WHERE id % $commit_count = $_")
	  for 0 .. $commit_count - 1;
	$system->verify_results;
	my @after = read_totals($system);
	my $storage_bytes = $system->run_sql($storage_sql);

	$system->sync_results;
	$system->drop_stream_table('total');
	$system->run_sql('DROP TABLE item');
	$system->{database}->wait_until('SELECT count(*) = 0 FROM pg_replication_slots');
	return ((map { sprintf $_ ? '%.2f' : '%.0f', ($after[$_] - $before[$_]) / $row_count } 0 .. 2),
		int $storage_bytes / $row_count);
}
