# A write transaction that stays open in a background session while the test continues.
package Freshet::Transaction;

use strict;
use warnings;

# Begins a transaction in $db and runs $statement. The returned object has its xid and backend pid.
sub begin
{
	my ($class, $db, $statement) = @_;
	my $session = $db->open_session;
	my ($xid, $pid) = split /\|/,
	  $session->query_safe("BEGIN; $statement; SELECT pg_current_xact_id(), pg_backend_pid()");

	return bless { db => $db, session => $session, xid => $xid, pid => $pid }, $class;
}

sub commit
{
	my ($self) = @_;

	$self->{session}->query_safe('COMMIT');
	$self->{session}->quit;
	return;
}

# Waits until another backend is blocked on the transaction ID lock of this transaction.
sub wait_for_blocked_backend
{
	my ($self) = @_;

	$self->{db}->wait_until(
		"SELECT count(*) = 1 FROM pg_locks WHERE NOT granted AND transactionid = '$self->{xid}'");
	return;
}

1;
