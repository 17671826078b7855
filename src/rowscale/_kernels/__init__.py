"""The compiled loops, and the way to each from a call.

Scaling and centring put a job for each array in a `write_queue`, which has them all run by
`rowscale_pool`:

    dense, frames           scale_dense.DenseScaling
    CSR rows, CSC columns   scale_sparse.SegmentScaling   spreads the factors out
    CSC rows, CSR columns,  scale_sparse.GatherScaling    looks each factor up
    COO
    BSR, DIA                scale_sparse.BlockScaling, DiagonalScaling

Each job cuts its part into tiles for `scale_tile.scale_tile`, which picks the dtypes and
the layout, and ends in `scale_span`: the one multiplication. Only the gather of plain
reals has a loop of its own, `gather_packed`; `segment_bands` gives it its order.

Normalising puts a `norm_lines` job in the queue, which measures a batch of lines and hands
it to those loops. Lines that do not lie together are measured first, and then scaled.

Reductions and checks run at once, and write nothing of the caller's:

    weighted column sums    reduce_dense.add_rows, reduce_sparse.accumulate
    norms                   norm_lines, reduce_dense.add_rows or norm_scatter, with
                            the arithmetic in norm_terms
    the centring operator   reduce_sparse.accumulate
    weights and roots       check_weights
    one fit's pass          gram_dense (tiles in gram_tile) and gram_sparse.add_rows, both on
                            gram_blocks; they read a source through gram_rows (dense) and
                            gram_entries (CSR), in the basis of gram_basis
    categorical columns     the same as CSR, with the tables in gram_levels
    CSC for those           transpose_sparse
    columns of weights      gram_columns
    groups                  labels, and then gram_selections
    from sums to a factor   factor_passes, an each_fit job on matrices
    merges and solves       factor_stacks, with factor_rank and factor_solve for each fit
    standard errors         scores
    leaving each row out    leave_one_out
    steps of a sparse fit   gram_sparse.NormalProduct
    index arrays            check_indices.scan, check_duplicates
    shared memory           check_overlap

`grid` describes an array to a loop, and converts the dtypes that the loops do not take.
"""
