//! A CUDA graph: a chain of kernels that one call starts.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraphDependencyType};
use laneway_device::Result;
use laneway_gpu::driver::{Graph, Handle, Launch};

use crate::api;
use crate::context::Context;

const WHAT: &str = "build a graph of kernels";

#[derive(Debug)]
pub struct CudaGraph {
    context: Arc<Context>,
    /// The graph that `runnable` was instantiated from. It is kept because its nodes identify the
    /// kernels of `runnable` when they are replaced.
    plan: sys::CUgraph,
    nodes: Vec<sys::CUgraphNode>,
    runnable: sys::CUgraphExec,
}

// SAFETY: a graph belongs to no thread, and `&mut` keeps it to one at a time.
unsafe impl Send for CudaGraph {}

impl CudaGraph {
    /// Chains `length` copies of `launch`, and uploads the graph now, so that running it allocates
    /// nothing.
    ///
    /// # Safety
    ///
    /// The stream and the kernel must be live.
    pub unsafe fn new(
        context: &Arc<Context>,
        stream: Handle,
        launch: &Launch,
        length: usize,
    ) -> Result<Self> {
        let nodes = vec![null_mut(); length];
        let mut new =
            Self { context: context.clone(), plan: null_mut(), nodes, runnable: null_mut() };
        // SAFETY: the call writes one handle.
        context.call(WHAT, || unsafe { api::cuGraphCreate(&mut new.plan, 0) })?;
        let mut arguments = launch.arguments.pointers();
        let parameters = parameters(launch, &mut arguments);
        for node in &mut new.nodes {
            // SAFETY: the call copies the arguments, and writes one handle.
            context.call(WHAT, || unsafe {
                api::cuGraphAddKernelNode_v2(node, new.plan, null(), 0, &parameters)
            })?;
        }

        let mut edge =
            sys::CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
        if context.overlaps_kernels {
            edge.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
            edge.type_ = CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8;
        }
        for pair in new.nodes.windows(2) {
            // SAFETY: the call reads one source node, one target node and one edge.
            context.call(WHAT, || unsafe {
                api::cuGraphAddDependencies_v2(new.plan, &pair[0], &pair[1], &edge, 1)
            })?;
        }
        // SAFETY: the call writes one handle.
        context.call(WHAT, || unsafe {
            api::cuGraphInstantiateWithFlags(&mut new.runnable, new.plan, 0)
        })?;
        // SAFETY: both are live, and this runs no kernel.
        context.call(WHAT, || unsafe { api::cuGraphUpload(new.runnable, stream.cast()) })?;
        Ok(new)
    }
}

// SAFETY: each method makes the driver's call of that meaning.
unsafe impl Graph for CudaGraph {
    unsafe fn set(&mut self, index: usize, launch: &Launch) -> Result<()> {
        let mut arguments = launch.arguments.pointers();
        let parameters = parameters(launch, &mut arguments);
        // SAFETY: by the caller's promise. The driver copies the kernel's arguments during the
        // call.
        self.context.call("change a graph's kernel", || unsafe {
            api::cuGraphExecKernelNodeSetParams_v2(self.runnable, self.nodes[index], &parameters)
        })
    }

    unsafe fn start(&mut self, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's promise.
        let start = || unsafe { api::cuGraphLaunch(self.runnable, stream.cast()) };
        self.context.call("launch a graph of kernels", start)
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        if !self.runnable.is_null() {
            // SAFETY: the handle is ours. The driver lets any run of the graph end first.
            let _ = self.context.call("free", || unsafe { api::cuGraphExecDestroy(self.runnable) });
        }
        if !self.plan.is_null() {
            // SAFETY: the handle is ours.
            let _ = self.context.call("free", || unsafe { api::cuGraphDestroy(self.plan) });
        }
    }
}

fn parameters(launch: &Launch, arguments: &mut [*mut c_void]) -> sys::CUDA_KERNEL_NODE_PARAMS {
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: launch.function.handle.cast(),
        gridDimX: launch.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: launch.function.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: launch.function.shared_bytes,
        kernelParams: arguments.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}
