{% set pointers, sizes = signature.pointers, signature.sizes %}
{# With restrict, Intel's CPU runtime keeps loaded vectors across a barrier, and mixes up whose they are. #}
{% set is_restricted = not signature.may_overlap and (signature.target.is_cpu or not signature.target.architecture.runs_on_cpu) %}
{% if signature.uses_float64 %}
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
{% endif %}
#define index {{ index }}
#define GROUP_SIZE {{ group_size }}
{% for name, setting in macros.items() %}
#define {{ name }} {{ setting }}
{% endfor %}

// Each operand is a buffer and an offset into it. Hooks take them all, and use what they need.
#define OPERANDS {{ (pointers | list + sizes | list) | join(", ") }}
#define OPERAND_LIST {% for name, type in pointers.items() %}{{ ", " if not loop.first }}{{ type }} *{{ name }}{% endfor %}{% for name in sizes %}, index {{ name }}{% endfor +%}
#define KERNEL_ARGUMENTS {% for name, type in pointers.items() %}{{ ", " if not loop.first }}{{ type }} *{{ "restrict " if is_restricted }}{{ name }}, ulong {{ name }}_at{% endfor %}{% for name in sizes %}, index {{ name }}{% endfor %} LAST_ARGUMENT
#define FIND_OPERANDS(){% for name in pointers %} {{ name }} += {{ name }}_at{{ ";" if not loop.last }}{% endfor +%}

#define HOOK static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
// For a loop of loads, all of which a compiler may move to the front.
#define UNROLL_LOADS {{ 'UNROLL' if signature.target.architecture.is_fitted else '_Pragma("unroll 2")' }}
{% if signature.target.is_cpu %}
#ifdef IS_LINK  // of a chain, which calls it for each work-item; PoCL would compile an inlined one three times
#define KERNEL static __attribute__((noinline)) FULL_WIDTH void
#define LAST_ARGUMENT , index link_item
#define WORK_ITEM link_item
#else
// The hint stops a runtime from vectorising again across work-items, and the width stops it from halving ours.
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float{{ signature.target.lanes }}))) FULL_WIDTH void
#define LAST_ARGUMENT
#define WORK_ITEM get_global_id(0)
#endif
// A prefetch must stay within its buffer. Beyond it, each may walk the page tables, and a kernel takes 20 times as long.
#ifdef __clang__
#define FULL_WIDTH __attribute__((min_vector_width({{ 32 * signature.target.lanes }})))
{% if signature.target.architecture.runs_on_cpu %}
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
{% else %}{# a GPU's compiler refuses the builtin, and Rusticl's ends the process #}
#define PREFETCH(address) prefetch(address, 1)
{% endif %}
#else
#define FULL_WIDTH
#define PREFETCH(address) prefetch(address, 1)
#endif
#define FOR_LANES(lanes) ROLLED for (index lane = 0; lane < lanes; lane++)
{% else %}
#ifdef IS_LINK  // of a chain, which calls it for each work-group, and lends it local memory
#define KERNEL HOOK void
#define LAST_ARGUMENT , local uint8 *unused_local, index link_group
#define LOCAL(type, name, count) local type *const name = (local type *)unused_local; unused_local += (sizeof(type) * (count) + 31) / 32
#define LOCAL_ID (get_local_id(0) % GROUP_SIZE)
#define WORK_ITEM (link_group * GROUP_SIZE + LOCAL_ID)
#define WORK_GROUP link_group
#else
{% if signature.target.architecture.runs_on_cpu %}
// Without the hint, Intel's runtime vectorises across work-items, and gets some loads under divergent branches wrong.
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1), vec_type_hint(float4))) WARP_ATTRIBUTE void
{% else %}
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) WARP_ATTRIBUTE void
{% endif %}
#define LAST_ARGUMENT
#define LOCAL(type, name, count) local type name[count]
#define LOCAL_ID get_local_id(0)
#define WORK_ITEM get_global_id(0)
#define WORK_GROUP (get_group_id(0) + get_global_offset(0) / GROUP_SIZE)  // a long launch goes in pieces
#endif
#define WARP_ATTRIBUTE
// With shuffles, folds `x` over the work-items `stride` apart in each `span`, as far as they share a sub-group.
#define FOLD_SUB_GROUP(x, stride, span, fold, type) \
    UNROLL for (uint reach = stride; reach < (span); reach *= 2) \
        if (reach < SUB_GROUP) { const type other = as_##type(SWAP(as_uint(x), reach)); x = fold(x, other); }
#define FOR_LANES(lanes) UNROLL for (index lane = 0; lane < lanes; lane++)
{% endif %}

#define DIVIDE(a, b) ((index)((u{{ index }})(a) / (u{{ index }})(b)))
#define CEIL_DIVIDE(a, b) DIVIDE((a) + (b) - 1, b)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
HOOK index floor_divide(index a, index b) { return a < 0 ? ~DIVIDE(~a, b) : DIVIDE(a, b); }
