# promtool accepts the metrics and alert rules, and the rules and dashboard use only existing
# metrics.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Utils;
use Test::More;

my $db = Freshet::Database->new(start_server('prometheus'))->start_applier;

$db->run_sql('CREATE TABLE item (n int)');
$db->create_stream_table('"a""b\c"', 'TABLE item', 'full');
$db->assert_matches_query('a stream table with a fallback and a health finding is initialized');

my $metrics = $db->run_sql('SELECT freshet.metrics()') . "\n";
ok(IPC::Run::run([qw(promtool check metrics)], '<', \$metrics, '>&', \my $promtool_output),
	'promtool accepts the metrics');
is($promtool_output, '', 'promtool prints no warnings');
command_ok([qw(promtool check rules applier/service/alerts.yml)],
	'promtool accepts the alert rules');

my @panels = @{ decode_json(slurp_file('applier/service/dashboard.json'))->{panels} };
my $expressions = join ' ', slurp_file('applier/service/alerts.yml'),
  map { $_->{targets}[0]{expr} } @panels;
like($metrics, qr/^$_[ {]/m, "metric $_ exists") for $expressions =~ /(freshet_\w+)/g;

done_testing();
