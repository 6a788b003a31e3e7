# Runs the examples in the README and the tutorial, and checks that the reference pages are
# complete.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('documentation');
my $db;

# Runs the sql and sh code blocks of Markdown file $path in a new database. In a sql block, each
# comment that starts with an arrow is an expected output row.
sub run_page_examples
{
	my ($path) = @_;
	my $page = slurp_file($path);

	$db->stop_applier if $db;
	$db = Freshet::Database->new_without_extension($node, lc($path =~ s/\W//gr));
	local @ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, $db->{name});
	while ($page =~ /^```(sql|sh)\n(.*?)^```/gms)
	{
		my ($language, $code) = ($1, $2);
		my @expected_rows = map { s/ \| /|/gr } $code =~ /-- → (.*)/g;

		if ($language eq 'sql')
		{
			my $output = $db->run_sql($code);

			like(
				$output,
				qr/(\A|\n)\Q@{[ join "\n", @expected_rows ]}\E\z/,
				"$path: the output ends with @expected_rows") if @expected_rows;
			next;
		}
		for my $command (map { s/ -d \w+| *#.*//gr } $code =~ /^(freshet .*)/gm)
		{
			$command =~ /^freshet run/
			  ? $db->start_applier
			  : command_ok([ split ' ', $command ], "$path: $command succeeds");
		}
	}
	return;
}

# Asserts that @names is not empty, and that each name occurs in the files matching $path_pattern.
sub assert_names_documented
{
	my ($path_pattern, @names) = @_;
	my $text = join '', map { slurp_file($_) =~ s/\\-/-/gr } glob $path_pattern;

	return is(join(' ', @names ? grep { $text !~ /(?<![\w-])\Q$_\E\b/ } @names : 'no names'),
		'', "$path_pattern documents every name");
}

run_page_examples($_) for qw(README.md docs/tutorial.md);

my ($help) = run_command([qw(freshet --help)]);
assert_names_documented($_, $help =~ /^  (\w+)  /gm, $help =~ /(--[\w-]+)/g)
  for qw(docs/commands.md applier/service/freshet.1);
assert_names_documented('docs/settings.md', split /\n/,
	$db->run_sql(q{LOAD 'freshet'; SELECT name FROM pg_settings WHERE name ^@ 'freshet.'}));
assert_names_documented(
	'docs/sql.md',
	split /\n/,
	$db->run_sql(
		q{SELECT column_name FROM information_schema.columns WHERE table_schema = 'freshet'
	AND table_name IN ('stream_tables', 'source_status', 'applier_status', 'refresh_history')}));
assert_names_documented('docs/monitoring.md',
	$db->run_sql('SELECT freshet.metrics()') =~ /^# TYPE freshet_(\w+)/gm);

my @broken_links;
for my $path ('README.md', 'CONTRIBUTING.md', glob 'docs/*.md')
{
	push @broken_links,
	  grep { !-e } map { ($path =~ s{[^/]*$}{}r) . $_ } slurp_file($path) =~ /\]\(([^)#:]+)[)#]/g;
}
is("@broken_links", '', 'every relative link points to an existing file');

done_testing();
