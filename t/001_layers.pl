# t/bin/check-layers accepts the source tree, and rejects each kind of forbidden include.
use strict;
use warnings;

use PostgreSQL::Test::Utils;
use Test::More;

command_ok(['t/bin/check-layers'], 'no include points to a higher layer');

for my $case (
	[ 'sql/util/shmem.c', 'sql/storage/store.h', 'may include only' ],
	[ 'sql/sources/mirror/leaf.h', 'sql/scheduler/pool.h', 'may include only' ],
	[ 'sql/storage/store.c', '../api/wait.h', 'may include only' ],
	[ 'applier/stream/added.c', 'applier/receiver/receiver.h', 'may include only' ],
	[ 'decoder/plugin.c', 'sql/util/row.h', 'may include only' ],
	[ 'sql/added.c', 'sql/util/row.h', 'not in the directory of a layer' ])
{
	my ($file, $header, $expected_error) = @$case;
	my $tree = PostgreSQL::Test::Utils::tempdir();

	system_or_bail(qw(cp -R proto decoder sql applier), $tree);
	append_to_file("$tree/$file", qq{#include "$header"\n});
	command_fails_like(
		[ 't/bin/check-layers', $tree ],
		qr/^\Q$file\E:.*$expected_error/,
		"an include of $header in $file is rejected");
}

done_testing();
