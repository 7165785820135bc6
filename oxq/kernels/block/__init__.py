"""Block: a dense layer, a filter, a squeeze-excite, a projection and a skip as one kernel. Each stage is optional."""

from oxq.kernels.block.matching import match_blocks
from oxq.kernels.block.pricing import work_in_block
from oxq.kernels.block.writing import write_block
from oxq.kernels.kind import Kind

BLOCK = Kind("Block", on_codes=False, match=match_blocks, work=work_in_block, write=write_block)
