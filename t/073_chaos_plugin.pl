# Random fault injection with a remote source that has freshet_decoder. t/lib/Freshet/Chaos.pm lists
# the variables.
use strict;
use warnings;

use Freshet::Chaos;
use Test::More;

Freshet::Chaos->run('plugin');

done_testing();
