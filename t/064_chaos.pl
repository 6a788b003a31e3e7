# Random fault injection with local sources. t/lib/Freshet/Chaos.pm lists the variables.
use strict;
use warnings;

use Freshet::Chaos;
use Test::More;

Freshet::Chaos->run('local');

done_testing();
