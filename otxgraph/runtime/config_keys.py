"""The keys of ORT's session configuration entries. ORT takes any key, and ignores a wrong one."""

import re

from otxgraph.model.optimizers import did_you_mean

DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"
# They say where a model is read from or written to, and a job has files of its own.
ABOUT_FILES = frozenset(
    """ep.context_embed_mode ep.context_enable ep.context_file_path ep.context_node_name_prefix
    ep.context_model_external_initializers_file_name session.collect_node_memory_stats_to_file
    session.compile_only session.debug_layout_transformation session.load_model_format
    session.model_external_initializers_file_folder_path
    session.optimized_model_external_initializers_file_name
    session.optimized_model_external_initializers_min_size_in_bytes
    session.save_external_prepacked_constant_initializers session.save_model_format""".split()
)
# As of ORT 1.32.
KNOWN = ABOUT_FILES | frozenset(
    f"""{DISABLED_OPTIMIZERS} ep.context_source_model_path ep.enable_weightless
    ep.enable_weightless_ep_context_nodes ep.enable_weightless_mode ep.share_ep_contexts
    ep.stop_share_ep_contexts mlas.disable_kleidiai mlas.enable_gemm_fastmath_arm64_bfloat16
    mlas.kleidiai.conv_igemm_max_work mlas.nchwc_depthwise_sliding
    mlas.nchwc_pointwise_conv_max_input_channel_batch mlas.qnbit.force_fp32 mlas.use_lut_gemm
    optimization.constant_folding_max_output_size_in_bytes
    optimization.enable_cast_chain_elimination optimization.enable_gelu_approximation
    optimization.minimal_build_optimizations session.allow_released_opsets_only
    session.disable_aot_function_inlining session.disable_cpu_ep_fallback
    session.disable_double_qdq_remover session.disable_model_compile session.disable_prepacking
    session.disable_qdq_constant_folding session.disable_quant_qdq session.dynamic_block_base
    session.enable_dq_matmulnbits_fusion session.enable_moe_expert_counting
    session.enable_moe_expert_statistics session.enable_quant_qdq_cleanup
    session.enable_saved_runtime_optimizations session.external_data_loader.chunk_bytes
    session.external_data_loader.min_size_bytes session.external_data_loader.pinned_memory_bytes
    session.external_data_loader.threads session.fail_on_suboptimal_compiled_model
    session.force_spinning_stop session.function_expansion_byte_limit
    session.function_expansion_node_limit session.gqa_value_layout
    session.graph_optimizations_loop_level session.inter_op.allow_spinning
    session.inter_op.spin_backoff_max session.inter_op.spin_duration_us
    session.intra_op.allow_spinning session.intra_op.spin_backoff_max
    session.intra_op.spin_duration_us session.intra_op_thread_affinities
    session.kernel_dispatch_policy session.layer_assignment_settings session.max_shape_override
    session.moe_expert_counter_alpha session.moe_expert_counter_beta
    session.moe_expert_counter_state_file session.name_based_layer_assignment
    session.node_partition_config_file session.prepack.enable_parallel
    session.qdq_matmulnbits_accuracy_level session.qdq_matmulnbits_block_size
    session.qdqisint8allowed session.record_ep_graph_assignment_info
    session.resource_cuda_partitioning_settings session.set_denormal_as_zero
    session.strict_shape_type_inference session.strict_workspace_verification
    session.use_device_allocator_for_initializers session.use_env_allocators
    session.use_external_initializer_file_buffers_directly session.use_memory_mapped_ort_model
    session.use_ort_model_bytes_directly session.use_ort_model_bytes_for_initializers
    session.x64quantprecision""".split()
)
# Families of keys, such as a provider's own options.
_FAMILIES = re.compile(r"ep\.\w+\.|session\.moe\.offload\.")
_SWITCH = re.compile(r"\.(enable|disable|use|allow)_|x64quantprecision|int8allowed|as_zero")


def doubt_about(key: str, value: str) -> str | None:
    """A warning if ORT is likely to ignore this entry."""
    if key in KNOWN:
        if _SWITCH.search(key) and value.lower() in ("true", "false", "on", "off", "yes", "no"):
            return f"The config entry {key}={value} may do nothing: ORT's switches take 1 or 0."
        return None
    if _FAMILIES.match(key):
        return None
    return (
        f"The config entry {key} is none that ONNX Runtime is known to read, and it ignores "
        f"those. {did_you_mean(key, KNOWN, cutoff=0.8) or 'Check the spelling.'}"
    )
