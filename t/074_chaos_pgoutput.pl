# Random fault injection with a remote source that has only pgoutput. t/lib/Freshet/Chaos.pm lists
# the variables.
use strict;
use warnings;

use Freshet::Chaos;
use Test::More;

Freshet::Chaos->run('pgoutput');

done_testing();
