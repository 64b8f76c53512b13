// Runs an export of onnx-wgpu; see model.d.ts. Apache-2.0. Built from source d09d09c726c5f1f7.
var ht={float64:[Float64Array,64],float32:[Float32Array,32],float16:[Uint16Array,16],bfloat16:[Uint16Array,16],int64:[BigInt64Array,
64],int32:[Int32Array,32],int16:[Int16Array,16],int8:[Int8Array,8],uint64:[BigUint64Array,64],uint32:[Uint32Array,32],uint16:[
Uint16Array,16],int4:[Uint8Array,4],uint4:[Uint8Array,4],float4_e2m1fn:[Uint8Array,4],int2:[Uint8Array,2],uint2:[Uint8Array,
2]},A=r=>ht[r]??[Uint8Array,8],x=(r,t)=>Math.ceil(r/t)*t,z=r=>r.reduce((t,e)=>t*e,1),b=({dtype:r,shape:t})=>Math.ceil(z(
t)*A(r)[1]/8),T=r=>x(r||1,32),M=r=>r instanceof GPUBuffer;function C(r,t){let[e]=A(r);return e.from(t,/int64/.test(r)?s=>BigInt(
s)-BigInt(s===2**63):Number)}function D(r){return Array.from(r,t=>{if(typeof t=="bigint"&&!Number.isSafeInteger(Number(t)))
throw new RangeError(`${t} is too large to decide a size; export with --fix`);return Number(t)})}var U=JSON.stringify;function j({inputs:r,sizes:t},e){let s=r.map(({name:i})=>i),o=Object.keys(e).find(i=>!s.includes(i));
if(o!==void 0)throw new TypeError(`the model has no input ${U(o)}; it has ${U(s)}`);let a=r.map(i=>ft(i,e)),n=new Map,h=[
...a].sort((i,c)=>!i.shape-!c.shape);for(let i of h)i.shape??=ut(i,n),dt(i,t,n),lt(i);return a}function ft({name:r,dtype:t,
shape:e},s){if(!Object.hasOwn(s,r))throw new TypeError(`no feed was given for ${U(r)}`);let o=s[r],a=`input ${U(r)}`,n=ArrayBuffer.
isView(o)||M(o)?o:o?.data,[h]=A(t),i=n?.[Symbol.toStringTag];if(i!==h.name&&!M(n)&&!(t==="float16"&&i==="Float16Array"))
throw new TypeError(`${a} is ${t}, so it needs a ${h.name}`);let c=o.shape??o.dims;if(o.dims&&String(o.dims)!==String(c))
throw new RangeError(`${a} has the shape [${c}] but the dims [${o.dims}]`);return{label:a,dtype:t,axes:e,data:n,shape:c&&
Array.from(c,Number)}}function ut({label:r,dtype:t,axes:e,data:s},o){let a=e.map(i=>o.get(i)??i),n=a.filter(i=>typeof i==
"string");if(!n.length)return a;let h=s.length/z(a.filter(i=>i!==n[0]));if(n.length>1||A(t)[1]<8||!Number.isInteger(h))throw new RangeError(
`${r} is [${e}], and its data does not tell the sizes; feed { data, shape }`);return a.map(i=>i===n[0]?h:i)}function dt({
label:r,axes:t,shape:e},s,o){let a=(n,h)=>typeof n=="string"?Number.isInteger(e[h]):n===e[h];if(e.length!==t.length||!t.
every(a))throw new RangeError(`${r} was exported with the shape [${t}], not [${e}]`);t.forEach((n,h)=>{if(typeof n!="str\
ing")return;let i=e[h],[c,l]=s[n],f=o.get(n)??i;if(i<c||i>l)throw new RangeError(`${r} has ${n} = ${i}, and was exported\
 for ${c}..${l}`);if(i!==f)throw new RangeError(`${r} has ${n} = ${i}, and another has ${f}`);o.set(n,i)})}function lt(r){
let{label:t,data:e,shape:s}=r,o=b(r),a=`${t} has the shape [${s}], so it needs`;if(!M(e)){if(e.byteLength===o)return;throw new RangeError(
`${a} ${o/e.BYTES_PER_ELEMENT} values, not ${e.length}`)}if(e.size<x(o,4))throw new RangeError(`${a} ${x(o,4)} bytes, no\
t ${e.size}`);if(!(e.usage&GPUBufferUsage.COPY_SRC))throw new TypeError(`${t} needs the usage COPY_SRC`)}async function P(r,t){let e=await fetch(r,t).catch(s=>{throw t.signal?.throwIfAborted(),new Error(`could not fetch ${r} \
(${s.message}); it must be served over HTTP`)});if(!e.ok)throw new Error(`could not fetch ${r}: HTTP ${e.status}`);return e}
var G=({file:r})=>new URL(`/onnx-wgpu/${r}`,globalThis.origin).href;async function _({bytes:r,sha256:t},e){if(!t)return e.
length>=r;let s=new Uint8Array(await crypto.subtle.digest("SHA-256",e));return t===Array.from(s,o=>o.toString(16).padStart(
2,"0")).join("")}var O=class{#t;#e;#r;constructor(t,e,{onProgress:s,cache:o=!0},a){let n={loaded:0,total:e.reduce((h,{bytes:i})=>h+
i,0),downloaded:0};this.#t=a,this.#e=(h,i)=>{a.throwIfAborted(),n.loaded=Math.min(n.loaded+h,n.total),i&&(n.downloaded+=
h),s?.({...n})},this.#r=(async()=>{if(!o||!e.every(({sha256:c})=>c))return null;let h=await caches.open(`onnx-wgpu ${t.origin}${t.
pathname}`),i=e.map(G);for(let c of await h.keys())i.includes(c.url)||await h.delete(c);return h})().catch(()=>null)}async read(t,e){
let s=await this.#r,o=s&&await caches.match(G(t)).then(async i=>new Uint8Array(await i.arrayBuffer())).catch(()=>null);if(o&&
await _(t,o))return this.#e(o.length,!1),o;let a=new URL(t.file,e),n=await P(a,{signal:this.#t,cache:s?"no-store":"no-ca\
che"}),h=await this.#s(n);if(!await _(t,h))throw new Error(h.length<t.bytes?`${a} is cut short: it has ${h.length} of ${t.
bytes} bytes`:`${a} has changed since the export: it is stale, damaged, or has other line ends`);return await s?.put(G(t),
new Response(h)).catch(()=>{}),h}async#s(t){let e=t.body.getReader(),s=[];for(let a;a=(await e.read().catch(()=>({}))).value;)
s.push(a),this.#e(a.length,!0);this.#t.throwIfAborted();let o=new Uint8Array(s.reduce((a,{length:n})=>a+n,0));return s.reduce(
(a,n)=>(o.set(n,a),a+n.length),0),o}};function W(r){let t=[],e=[],s=i=>i.map(c=>t.push(["number",c])-1),o=r.buffers.map(({bytes:i,weights:c},l)=>{let f=r.inputs.
findIndex(({buffer:d})=>d===l);return f>=0?{register:f}:c?{weight:e.push(i)-1}:{result:s([i])}}),a=r.dispatches.map(({shader:i,
bindings:c,parameters:l,grid:f})=>[{guards:[],scratch:[],dispatches:[{shader:i,bindings:c.map(([d,u],p)=>[d===r.status?-1:
p,u]),parameters:s(l),grid:s(f)}]}]),n=r.dispatches.map(({bindings:i},c)=>({choice:c,buffers:i.map(([l])=>l)})),h=r.outputs.
map(i=>({...i,shape:s(i.shape)}));return{...r,sizes:{},bufferBytes:2**28,weights:e,weightFiles:[{file:"weights.bin",bytes:e.
reduce((i,c)=>i+c,0)}],programs:{main:[0]},stages:[{when:{formulas:[],guards:[]},formulas:t,buffers:o,choices:a,steps:n,
results:h}]}}var Y=(r,t)=>t?Math.floor(r/t):0,pt={"+":(r,t)=>r+t,"-":(r,t)=>r-t,"*":(r,t)=>r*t,"/":(r,t)=>r/t,"//":Y,"%":(r,t)=>t?r-t*
Y(r,t):0,"<":(r,t)=>+(r<t),"==":(r,t)=>+(r===t),min:Math.min,max:Math.max,pow:Math.pow,sqrt:Math.sqrt,floor:Math.floor,ceil:Math.
ceil,float32:Math.fround,round:r=>Math.abs(r%1)===.5?2*Math.round(r/2):Math.round(r),float32_bits:r=>new Uint32Array(Float32Array.
of(r).buffer)[0],integer:r=>Math.abs(r)<9223372036854776e3?Math.trunc(r):0};function k(r,t){let e=new Float64Array(r.length);
for(let s=0;s<e.length;s++){let o=r[s],a=o[0],n=o[1];e[s]=a==="number"?n:a==="symbol"?t[n]:pt[a](e[n],e[o[2]])}return e}
var H=(r,t)=>r.every(([e,s,o])=>t[e]>=(s??-1/0)&&t[e]<=(o??1/0)),K=r=>new RangeError(`${r} was not exported for these si\
zes or values`);function J(r,t){let e=r.find(({when:s})=>H(s.guards,k(s.formulas,t)));if(!e)throw K("the model");if(e.refusal)
throw new RangeError(`the model fails on such feeds, as in: ${e.refusal}`);return e}function V({choices:r,steps:t},e){let s=r.
map(a=>a.find(({guards:n})=>H(n,e))),o=t.find(({choice:a})=>!s[a]);if(o)throw K(o.node);return s}var X=(r,[t,...e],s)=>`${r}\
: ${t.replaceAll("{}",()=>s[e.shift()])}`;var mt=-2,wt=-1,Q=256,F=1<<20;function v(r,t,e=GPUBufferUsage.STORAGE|GPUBufferUsage.COPY_SRC){let s=T(t),o=r.limits.maxBufferSize;
if(s>o)throw new RangeError(`a tensor takes ${s} bytes, and this device allows ${o}`);return r.createBuffer({size:s,usage:e|
GPUBufferUsage.COPY_DST})}var B=class{weights=[];pipelines=[];#t;#e=Q;#r=new Map;#s=new Map;#n=[];#a=[];constructor(t,e){
this.#t=t,this.device=e;for(let{dispatches:s}of t.stages.flatMap(({choices:o=[]})=>o.flat()))for(let{parameters:o}of s)this.#e=
Math.max(this.#e,x(4*o.length+8,Q))}async run(t,e){let s=[...e],o=e.flatMap(({shape:n})=>n),a=this.#t.programs[t];for(let n=0;;n++){
let h=J(a.map(d=>this.#t.stages[d]),o),i=this.submit(d=>this.#i(d,h,k(h.formulas,o),s,`${t} ${n}`));if(!h.reads)return i;
s.push(...i);let c=h.reads.map(d=>s[d]),f=c.some(({data:d})=>M(d))?await this.download(c,"read"):c.map(({data:d})=>d);o=
o.concat(f.flatMap(D)),a=h.following}}submit(t){let{device:e}=this;e.pushErrorScope("out-of-memory"),e.pushErrorScope("v\
alidation");try{let s=e.createCommandEncoder(),o=t(s);return e.queue.submit([s.finish()]),o}finally{this.#n.unshift(e.popErrorScope(),
e.popErrorScope())}}async download(t,e="output"){let s=this.#a.splice(0),o=this.#t.failures,a=s.length||o?[{dtype:"uint3\
2",shape:[],data:this.#o("status",4)}]:[],n=[...t,...a],h=this.submit(u=>{let p=n.map((m,w)=>M(m.data)&&this.copy(u,m,this.#o(
`${e} ${w}`,b(m),GPUBufferUsage.MAP_READ)));for(let{data:m}of a)u.clearBuffer(m);return p}),i=Promise.all(this.#n.splice(
0)),c=await Promise.allSettled(n.map(async(u,p)=>{let m=h[p],w=b(u),[g]=A(u.dtype);if(!m)return new g(u.data.slice().buffer);
await m.mapAsync(GPUMapMode.READ,0,T(w));let y=new g(m.getMappedRange(0,T(w)).slice(0,w));return m.unmap(),y})),l=(await i).
findLast(Boolean)??c.find(({reason:u})=>u)?.reason;if(l)throw new Error(`WebGPU failed: ${l.message}`);let f=c.map(({value:u})=>u),
[d]=a.length?f.pop():[];if(d)throw new RangeError(o?.[d]??X(...s[d-1]));return f}copy(t,e,s){let{data:o}=e,a=x(b(e),4);if(M(
o))t.copyBufferToBuffer(o,0,s,0,a);else{let n=new Uint8Array(o.buffer,o.byteOffset,o.byteLength),h=n.length<a?new Uint8Array(
a):n;h!==n&&h.set(n),this.device.queue.writeBuffer(s,0,h)}return s}release(){for(let t of this.#r.values())t.destroy();this.#r.
clear(),this.#s.clear(),this.#a=[],this.#n=[]}#o(t,e,s){let o=this.#r.get(t);if(o?.size>=T(e))return o;let a=Math.min(2*
(o?.size??0),this.#t.bufferBytes),n=v(this.device,Math.max(e,a),s);return o?.destroy(),this.#r.set(t,n),n}#i(t,e,s,o,a){
let n=f=>f.map(d=>s[d]),h=({dtype:f,table:d})=>C(f,n(d)),i=(f,d)=>{let{data:u}=f,p=b(f);return u.usage&GPUBufferUsage.STORAGE&&
u.size>=T(p)&&!(u.size%4)?u:this.copy(t,f,this.#o(d,p))},c=0,l=e.buffers.map((f,d)=>{let u=f.scratch?`scratch ${c++}`:`${a}\
 ${d}`;if("weight"in f)return this.weights[f.weight];if("register"in f)return i(o[f.register],u);if(f.table)return i({dtype:f.
dtype,shape:[f.table.length],data:h(f)},u);let p=Math.max(...n(f.result??f.scratch)),m=this.#t.bufferBytes;if(p>m)throw new RangeError(
`at these sizes a tensor takes ${p} bytes, and the limit is ${m}`);return this.#o(u,Math.max(p,f.scratch?F:0))});return this.#h(
t,e,s,l),e.results.map(f=>{let{dtype:d,register:u,buffer:p,bytes:m}=f,w=o[u]?.data??l[p]??(m?new(A(d))[0](Uint8Array.from(
m).buffer):h(f));return{dtype:d,shape:n(f.shape),data:w}})}#h(t,e,s,o){let a=V(e,s),n=this.#e,h=[];for(let{scratch:p}of a)
p.forEach((m,w)=>h[w]=this.#o(`spare ${w}`,Math.max(s[m],F)));let i=({times:p})=>p===void 0?1:s[p],c=0,l=0;for(let{choice:p}of e.
steps)for(let m of a[p].dispatches)c+=i(m);if(!c)return;let f=new Uint32Array(c*n/4),d=this.#o("parameters",Math.max(f.byteLength,
F),GPUBufferUsage.UNIFORM),u=t.beginComputePass();for(let p of e.steps){let m=([w])=>w===wt?this.#o("status",4):w===mt?this.#o(
"mailbox",this.#t.mailboxBytes):o[p.buffers[w]]??h[w-p.buffers.length];for(let w of a[p.choice].dispatches){let{shader:g,
bindings:y,parameters:$,grid:E,times:nt,failure:q}=w,at=this.#c(p,w,[d,...y.map(m)]),it=q?this.#a.push([p.node,q,s]):0;u.
setPipeline(this.pipelines[g]);for(let I=0;I<i(w);I++,l+=n){let L=l/4;nt!==void 0&&(f[L++]=I);for(let ct of $)f[L++]=s[ct];
f[L]=it,u.setBindGroup(0,at,[l]),u.dispatchWorkgroups(s[E[0]],s[E[1]])}}}u.end(),this.device.queue.writeBuffer(d,0,f)}#c(t,e,s){
this.#s.has(t)||this.#s.set(t,new Map);let o=this.#s.get(t),a=o.get(e);if(a?.buffers.every((i,c)=>i===s[c]))return a.group;
let n=s.map((i,c)=>{let l=c&&e.bindings[c-1][1],f=c?Math.min(this.#t.windowBytes,i.size-l):this.#e;return{binding:c,resource:{
buffer:i,offset:l,size:f}}}),h=this.device.createBindGroup({layout:this.pipelines[e.shader].getBindGroupLayout(0),entries:n});
return o.set(e,{buffers:s,group:h}),h}};var S=r=>Number.isSafeInteger(r)&&r>=0,Z={maxTokens:[S,"a whole number"],temperature:[r=>r>=0&&r<=1e6,"0 or more"],topK:[
S,"a whole number"],topP:[r=>r>0&&r<=1,"above 0 and at most 1"],repetitionPenalty:[r=>r>=1e-6&&r<=1e6,"above 0"],seed:[S,
"a whole number"]},gt=1e-6,tt=r=>Array.from(r??[],t=>typeof t=="bigint"?Number(t):t),et=(r,t)=>({dtype:"int32",shape:r,data:Int32Array.
from(t)}),R=class{#t;#e;#r=[];#s=0;#n=[];#a;constructor(t,e){this.#t=t,this.#e=e}generate(t,{stop:e,signal:s,...o},a){let{
context:n,vocabulary:h,defaults:i,samples:c,ends:l}=this.#e,f=tt(t);if(typeof t=="string"||!f.length)throw new TypeError(
"the prompt must be a list of ids, and not empty");let d=f.findIndex(m=>!S(m)||m>=h);if(d>=0)throw new RangeError(`the i\
d ${f[d]} is not among ${h}`);if(f.length>=n)throw new RangeError(`the prompt has ${f.length} tokens, which leaves no ro\
om in a context of ${n}`);let u={...i,maxTokens:n,seed:Math.floor(Math.random()*2**53)};!c&&(o.topK??o.topP)!==void 0&&(u.
temperature=1);for(let[m,w]of Object.entries(o)){if(!Object.hasOwn(Z,m))throw new TypeError(`generate has no option ${U(
m)}`);let[g,y]=Z[m];if(w!==void 0){if(typeof w!="number"||!g(w))throw new RangeError(`${m} must be ${y}, not ${w}`);u[m]=
w}}let p=[...l,...tt(typeof e=="object"?e:[e??-1])];if(!p.every(Number.isInteger))throw new TypeError("stop takes ids");
return this.#o(f,u,p,s,a)}release(){for(let{data:t}of this.#r.splice(0))t.destroy();this.#s=0,this.#n=[]}async*#o(t,e,s,o,a){
let{logits:n,few:h,context:i}=this.#e,{temperature:c,topK:l,topP:f,repetitionPenalty:d}=e,u=l||n,p=Math.min(i,t.length+e.
maxTokens),m=c<gt||u===1?"best":u<=h?"few":u<n||f<1?"many":"any",w=Float32Array.of(d,c,f<1?f:2,u),g=new Uint8Array(n),y=BigUint64Array.
of(BigInt(e.seed)*0x9e3779b97f4a7c15n),$=[{dtype:"float32",shape:[4],data:w},{dtype:"bool",shape:[n],data:g},{dtype:"uin\
t64",shape:[],data:y}];for(let E of t)g[E]=1;for(;t.length<p;y[0]++){let E=await a(()=>this.#i(t,m,$,t.length+1<p,o));if(o?.
throwIfAborted(),s.includes(E))return;t.push(E),g[E]=1,yield E}}async#i(t,e,s,o,a){let n=this.#t;if(await this.#h(t,a),a?.
aborted)return;let[h]=await n.run(e,[this.#a,...s]),i=o&&t.length<this.#s,[[[c]]]=await Promise.all([n.download([h]),i&&
this.#c(h)]);return i&&this.#n.push(c),c}async#h(t,e){let s=this.#n,{pieceTokens:o}=this.#e,a=0;for(;a<t.length&&s[a]===
t[a];)a++;if(!(e?.aborted||a===t.length&&a===s.length))for(s.length=Math.min(a,t.length-1),t.length>this.#s&&this.#f(t.length);s.
length<t.length&&!e?.aborted;){let n=t.slice(s.length,s.length+o);await this.#c(et([1,n.length],n)),s.push(...n),s.length<
t.length&&await this.#t.device.queue.onSubmittedWorkDone()}}async#c(t){[this.#a]=await this.#t.run("step",[t,et([],[this.#n.
length]),...this.#r])}#f(t){let{caches:e,firstCapacity:s,context:o}=this.#e,a=this.#t,n=Math.min(Math.max(2**Math.ceil(Math.
log2(t)),s),o),h=this.#r;this.#r=a.submit(i=>e.map(({dtype:c,heads:l,size:f},d)=>{let u=[1,l,n,f],p=b({dtype:c,shape:u}),
m=v(a.device,p),w=h[d]&&b(h[d])/l;for(let g=0;w&&g<l;g++)i.copyBufferToBuffer(h[d].data,g*w,m,g*p/l,w);return{dtype:c,shape:u,
data:m}}));for(let{data:i}of h)i.destroy();this.#s=n}};var rt=2,yt=3,Dt=r=>A(r)[0];async function jt(r=new URL(".",import.meta.url),t={}){let e=st(r),s=e.pathname.endsWith("/")?
new URL("plan.json",e):e,o=new AbortController,a=AbortSignal.any([o.signal,t.signal??o.signal]),n=await bt(s,a),h=t.device??
await $t(n.features),i=new B(n,h),c=new N(n,i,!t.device);try{ot(n.features,h.features,"this device");let l=new O(s,[n.shaderFile??
[],n.weightFiles].flat(),t,a),f=t.weights?st(t.weights):s,d=Promise.all([At(n,i,l,s,a),Et(n,i,l,f)]);return await Promise.
race([d,new Promise(u=>a.addEventListener("abort",u))]),a.throwIfAborted(),await i.download([]),c}catch(l){throw o.abort(
l),c.destroy(),l}}function st(r){let t=new URL(r,globalThis.document?.baseURI??import.meta.url);return/(\/|\.json)$/.test(
t.pathname)||(t.pathname+="/"),t}async function bt(r,t){let e=await(await P(r,{signal:t,cache:"no-store"})).json().catch(
()=>{throw t.throwIfAborted(),new Error(`${r} is not valid JSON`)});if(e?.format===1)return W(e);if(e?.format===rt)return e;
throw new Error(`${r} has format ${e?.format}, and this module reads formats up to ${rt}`)}async function $t(r){let t=await globalThis.
navigator?.gpu?.requestAdapter({powerPreference:"high-performance"});if(!t)throw new Error("WebGPU is not available: it \
needs a recent browser, and HTTPS or localhost");return ot(r,t.features,"this browser"),t.requestDevice({requiredFeatures:r,
requiredLimits:{maxBufferSize:t.limits.maxBufferSize}})}function ot(r,t,e){let s=r.filter(o=>!t.has(o));if(s.length)throw new Error(
`${e} lacks the WebGPU feature ${s.join(", ")}; export again without it`)}async function At({shaders:r,shaderFile:t},e,s,o,a){
let{device:n}=e,h=t&&await s.read(t,o);e.pipelines=await Promise.all(r.map(async({file:i,name:c=i,start:l,end:f,writable:d})=>{
let u=h?new TextDecoder().decode(h.subarray(l,f)):await(await P(new URL(i,o),{signal:a})).text(),m=["uniform",...d.map(y=>y?
"storage":"read-only-storage")].map((y,$)=>({binding:$,visibility:GPUShaderStage.COMPUTE,buffer:{type:y,hasDynamicOffset:!$}})),
w=n.createPipelineLayout({bindGroupLayouts:[n.createBindGroupLayout({entries:m})]}),g=n.createShaderModule({code:u,label:c});
return n.createComputePipelineAsync({layout:w,compute:{module:g}}).catch(async y=>{let[$]=(await g.getCompilationInfo()).
messages;throw new Error(`shader ${c} did not compile: ${$?`line ${$.lineNum}: ${$.message}`:y.message}`)})}))}async function Et({
weights:r,weightFiles:t},e,s,o){let{device:a}=e;e.submit(()=>r.forEach(c=>e.weights.push(v(a,c))));let n=0,h=0,i=async()=>{
for(let c;c=t[n++];){let l=-h;h+=c.bytes;let f=await s.read(c,o);e.submit(()=>e.weights.forEach(d=>{let u=Math.max(l,0),
p=Math.min(l+d.size,c.bytes);u<p&&a.queue.writeBuffer(d,u-l,f,u,p-u),l+=d.size})),await a.queue.onSubmittedWorkDone()}};
await Promise.all(Array.from({length:yt},i))}var N=class{#t;#e;#r;#s;#n=Promise.resolve();#a;constructor(t,e,s){let o=({
name:a,dtype:n,shape:h})=>({name:a,dtype:n,shape:[...h]});this.name=t.name,this.inputs=t.inputs.map(o),this.outputs=t.outputs.
map(o),this.sizes=structuredClone(t.sizes),this.context=t.language?.context,this.device=e.device,this.#t=t,this.#e=e,this.#r=
t.language&&new R(e,t.language),this.#s=s,this.device.lost.then(({message:a})=>this.#a??=`the GPU device was lost: ${a}`)}async run(t,{
onDevice:e=!1}={}){if(this.#r)throw new TypeError("this is a language model: call generate");let s=this.#e,o=this.#t.outputs.
map(({name:c})=>c),a=e===!0?o:[e||[]].flat(),n=a.find(c=>!o.includes(c));if(n!==void 0)throw new TypeError(`the model ha\
s no output ${U(n)}; it has ${U(o)}`);let h=j(this.#t,t??{}),i=c=>a.includes(o[c]);return this.#i(async()=>{let c=await s.
run("main",h),l=c.map((d,u)=>i(u)&&s.submit(p=>s.copy(p,d,v(this.device,b(d))))),f=await s.download(c.filter((d,u)=>!i(u)));
return Object.fromEntries(c.map(({dtype:d,shape:u},p)=>[o[p],{dtype:d,shape:u,dims:u,data:l[p]||f.shift()}]))})}generate(t,e={}){
if(!this.#r)throw new TypeError("this is no language model: call run");return this.#r.generate(t,e,s=>this.#i(s))}destroy(){
this.#a="the model was destroyed",this.#o();for(let t of this.#e.weights)t.destroy();this.#s&&this.device.destroy()}#o(){
this.#r?.release(),this.#e.release()}#i(t){let e=()=>{if(this.#a)throw new Error(this.#a)},s=this.#n.then(e).then(t).catch(
o=>{throw this.#o(),e(),o});return this.#n=s.catch(()=>{}),s}};export{Dt as arrayTypeOf,jt as load};
