# Starts temporary servers that can run freshet_decoder.
package Freshet::Server;

use strict;
use warnings;

use Exporter qw(import);
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

our @EXPORT = qw(start_server allow_plugins create_library_path_without_plugin);

# Returns a running node. @config_lines are appended to postgresql.conf and override the defaults.
sub start_server
{
	my ($name, @config_lines) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	$node->init(allows_streaming => 'logical', extra => [qw(--encoding=UTF8 --locale=C)]);
	$node->append_conf(
		'postgresql.conf', join "\n", 'wal_level = logical',
		'fsync = off',
		'max_slot_wal_keep_size = 10GB',
		'max_connections = 40',
		'shared_buffers = 32MB',
		'log_statement = none');
	_append_output_plugins($node, 'freshet_decoder');
	$node->append_conf('postgresql.conf', join "\n", @config_lines);
	$node->start;
	return $node;
}

# Adds @plugins to output_plugin_libraries and restarts $node, if the server has that parameter.
sub allow_plugins
{
	my ($node, @plugins) = @_;

	$node->restart if _append_output_plugins($node, @plugins);
	return;
}

# Returns a directory for dynamic_library_path that links to every library except freshet_decoder.
sub create_library_path_without_plugin
{
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my ($library_directory) = run_command([qw(pg_config --pkglibdir)]);

	for my $name (grep { /\.so$/ && !/^freshet_decoder/ } slurp_dir($library_directory))
	{
		symlink "$library_directory/$name", "$directory/$name"
		  or die "could not create symbolic link $directory/$name: $!";
	}
	return $directory;
}

# Appends @plugins to output_plugin_libraries. Returns false if the server lacks that parameter:
# only some minor versions have it, and the others refuse to start if it is set.
sub _append_output_plugins
{
	my ($node, @plugins) = @_;
	my @show_command = ('postgres', '-D', $node->data_dir, '-C', 'output_plugin_libraries');
	my ($output, $error);

	return 0 unless IPC::Run::run(\@show_command, '>', \$output, '2>', \$error);
	my $plugin_list = join ', ', $output =~ /([^,\s]+)/g, @plugins;
	$node->append_conf('postgresql.conf', "output_plugin_libraries = '$plugin_list'");
	return 1;
}

1;
