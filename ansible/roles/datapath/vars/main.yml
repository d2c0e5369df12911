---
# The oldest CPU that DPDK accepts, which the control machine builds for.
datapath_is_portable: "{{ settings.march == 'nehalem' }}"
datapath_has_own_spdk: "{{ node.spdk | length > 0 }}"
# perf comes from the pinned SPDK, which a node with an SPDK of its own otherwise does without.
datapath_has_perf: >-
  {{ not datapath_has_own_spdk or (cluster_node.is_initiator and settings.install_tools) }}
datapath_is_built_on_control: >-
  {{ facts_control.can_build and node.system == facts_control.system and datapath_is_portable
     and not datapath_has_own_spdk and not settings.build_on_node }}

# Nodes that can share a build arrive at the same name.
datapath_name: "{{ facts_control.source_digest }}-{{ datapath_system }}-{{ datapath_cpu }}{{ datapath_spdk }}"
datapath_system: "{{ node.system.distribution }}{{ node.system.release | regex_replace('[^A-Za-z0-9.]', '') }}"
datapath_cpu: >-
  {{ settings.march if settings.march != 'native'
     else 'native' ~ (([node.cpu_model] + node.cpu_flags) | join(' ') | hash('sha256'))[:8] }}
datapath_spdk: >-
  {{ '-spdk' ~ node.spdk.release ~ '-' ~ node.spdk.fingerprint ~ ('-perf' if datapath_has_perf else '')
     if datapath_has_own_spdk else '' }}

# The contents of build.json, but for the compiler.
datapath_description: >-
  {{ {'version': 1, 'sources': facts_control.source_digest, 'march': settings.march}
     | combine(node.system)
     | combine({'spdk': node.spdk.release, 'spdk_prefix': node.spdk.prefix,
                'has_perf': datapath_has_perf} if datapath_has_own_spdk else {}) }}

# A site's SPDK links libkeyutils wherever it has found it.
datapath_build_packages: >-
  {{ (facts_control.build_packages['packages.txt'] if datapath_has_perf else [])
     + (facts_control.build_packages['packages-installed.txt'] + ['libkeyutils-dev']
        if datapath_has_own_spdk else []) }}
