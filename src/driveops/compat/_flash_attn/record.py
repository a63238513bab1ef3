from driveops.compat._record import Ecosystem, Need, Package, Patch

_HERE = "driveops.compat._flash_attn"
_VERSION_1 = "flash_attn_unpadded_kvpacked_func flash_attn_unpadded_qkvpacked_func"
_VERSION_2 = (
    "flash_attn_func flash_attn_qkvpacked_func flash_attn_varlen_kvpacked_func "
    "flash_attn_varlen_qkvpacked_func"
)
_EXPORTS = {
    f"{_HERE}.attention": {
        "flash_attn": _VERSION_2,
        "flash_attn.flash_attn_interface": f"{_VERSION_1} {_VERSION_2}",
    },
    f"{_HERE}.padding": {"flash_attn.bert_padding": "index_first_axis pad_input unpad_input"},
    f"{_HERE}.layers": {"flash_attn.flash_attention": "FlashAttention FlashMHA"},
}
_USERS = (
    "projects.mmdet3d_plugin.models.utils.attention",  # StreamPETR
    "projects.mmdet3d_plugin.models.attention",  # SparseDrive
    "mmdet3d.models.backbones.radar_encoder",  # MIT's BEVFusion
)

ECOSYSTEM = Ecosystem(
    name="flash_attn",
    summary="the calls that StreamPETR and SparseDrive make, on torch's own attention",
    applies="the program needs `flash_attn`, and no real one is installed",
    packages=[Package("flash_attn", _EXPORTS, f"{_HERE}.condition:is_wanted")],
    patches=[
        Patch(
            module,
            f"{_HERE}.patches:unload_afterwards",
            "Gets the stand-in for `flash_attn`, which no later probe finds.",
            needs=(Need("flash_attn"),),
            during_import=True,
        )
        for module in _USERS
    ],
    notes=[
        "Code that only probes for the package, in a `try` or with `find_spec`, finds nothing and keeps its "
        "own way. That stays so after the modules below have imported it. Once other code has, probes find "
        "it. Pointcept and SparseBEV only probe: force the stand-in for their options `enable_flash` and "
        "`xattn`.",
    ],
)
