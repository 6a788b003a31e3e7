/*
 * Access paths for a join: which input can be probed by index from which others, and at what cost.
 * Inputs are identified by their 1-based varno.
 */
#ifndef FRESHET_PROBES_H
#define FRESHET_PROBES_H

#include "sql/operators/operator.h"

typedef enum ComparisonKind
{
	COMPARISON_EQUALITY,       /* a btree equality operator */
	COMPARISON_IMAGE_EQUALITY, /* see make_image_equality */
	COMPARISON_INEQUALITY,     /* <, <=, >= or > */
} ComparisonKind;

/* A clause oriented as "inner <operator> outer", where inner depends on a single input. */
typedef struct Comparison
{
	Node *clause;
	ComparisonKind kind;
	int input; /* the input that inner depends on */
	Expr *inner;
	Expr *outer;
	Bitmapset *required_inputs; /* the inputs that outer depends on */
	int column; /* inner as a column of input, or -1 if no index on a column can be used */

	/* Properties of the operator. */
	Oid collation;
	Oid opfamily;
	Oid inner_type;
	Oid outer_type;
} Comparison;

/* An index lookup on columns of input, possible once required_inputs are joined. */
typedef struct Probe
{
	int input;
	Bitmapset *required_inputs;
	List *columns; /* NIL for a full scan */
	bool is_unique;
	bool is_range;
	bool is_outer; /* into a Lookup, by its keys alone, so that it may find a NULL-extended row */
	bool can_hash; /* a hash join can replace the lookup */

	/*
	 * Implied conditions that make the index usable, if any are needed. If there are several, each
	 * finds a part of the rows, such as those equal to the value and those that are NULL.
	 */
	List *index_quals;
	List *source_quals; /* the same for a source's own index, which has no locator */
} Probe;

/* Returns a Comparison for each valid orientation of clause: none, one or two. */
extern List *parse_comparisons(Node *clause);

/* Returns the Comparisons of all conditions. */
extern List *collect_comparisons(List *conditions);

/* Returns the conditions that reference this input and no other. */
extern List *get_input_conditions(int input, const List *conditions);

/*
 * Returns the Probes that conditions allow, and requires their indexes on inputs. A range probe is
 * added only if no equality probe has the same input and required_inputs.
 */
extern List *find_probes(List *inputs, List *conditions);

/*
 * Appends to `probes` one for each of `conditions` that a GiST or GIN index serves, unless its
 * input already has a probe, and requires those indexes. See operator_probes.c.
 */
extern List *add_operator_probes(List *probes, List *inputs, const List *conditions);

/* Returns probe->index_quals or probe->source_quals, whichever serve `input` as it is bound. */
extern List *get_probe_quals(const Probe *probe, const Op *input);

/* Returns a range Probe for comparison, and requires its index on input. */
extern Probe *make_range_probe(Op *input, const Comparison *comparison);

/* Returns the planner's selectivity estimate for the conditions that reference only input. */
extern double estimate_selectivity(const Op *input, int varno, List *conditions);

/*
 * Chooses a join order greedily, starting from first_input. `probes` includes full scans. Returns
 * one Probe for each other input, cheapest first. selectivities has one entry per input.
 */
extern List *order_probes(List *inputs, List *probes, const double *selectivities, int first_input);

#endif
