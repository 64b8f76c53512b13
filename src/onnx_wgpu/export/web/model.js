// Runs an export of onnx-wgpu; see model.d.ts. Apache-2.0. Built from source 355dcc5005870afb.
var ht={float64:[Float64Array,64],float32:[Float32Array,32],float16:[Uint16Array,16],bfloat16:[Uint16Array,16],int64:[BigInt64Array,
64],int32:[Int32Array,32],int16:[Int16Array,16],int8:[Int8Array,8],uint64:[BigUint64Array,64],uint32:[Uint32Array,32],uint16:[
Uint16Array,16],int4:[Uint8Array,4],uint4:[Uint8Array,4],float4_e2m1fn:[Uint8Array,4],int2:[Uint8Array,2],uint2:[Uint8Array,
2]},A=r=>ht[r]??[Uint8Array,8],x=(r,t)=>Math.ceil(r/t)*t,z=r=>r.reduce((t,e)=>t*e,1),b=({dtype:r,shape:t})=>Math.ceil(z(
t)*A(r)[1]/8),T=r=>x(r||1,32),M=r=>r instanceof GPUBuffer;function C(r,t){let[e]=A(r);return e.from(t,/int64/.test(r)?s=>BigInt(
s)-BigInt(s===2**63):Number)}function D(r){return Array.from(r,t=>{if(typeof t=="bigint"&&!Number.isSafeInteger(Number(t)))
throw new RangeError(`${t} is too large to decide a size; export with --fix`);return Number(t)})}var U=JSON.stringify;function j({inputs:r,sizes:t},e){let s=r.map(({name:i})=>i),o=Object.keys(e).find(i=>!s.includes(i));
if(o!==void 0)throw new TypeError(`the model has no input ${U(o)}; it has ${U(s)}`);let a=r.map(i=>ft(i,e)),n=new Map,h=[
...a].sort((i,f)=>!i.shape-!f.shape);for(let i of h)i.shape??=ut(i,n),lt(i,t,n),dt(i);return a}function ft({name:r,dtype:t,
shape:e},s){if(!Object.hasOwn(s,r))throw new TypeError(`no feed was given for ${U(r)}`);let o=s[r],a=`input ${U(r)}`,n=ArrayBuffer.
isView(o)||M(o)?o:o?.data,[h]=A(t),i=n?.[Symbol.toStringTag];if(i!==h.name&&!M(n)&&!(t==="float16"&&i==="Float16Array"))
throw new TypeError(`${a} is ${t}, so it needs a ${h.name}`);let f=o.shape??o.dims;if(o.dims&&String(o.dims)!==String(f))
throw new RangeError(`${a} has the shape [${f}] but the dims [${o.dims}]`);return{label:a,dtype:t,axes:e,data:n,shape:f&&
Array.from(f,Number)}}function ut({label:r,dtype:t,axes:e,data:s},o){let a=e.map(i=>o.get(i)??i),n=a.filter(i=>typeof i==
"string");if(!n.length)return a;let h=s.length/z(a.filter(i=>i!==n[0]));if(n.length>1||A(t)[1]<8||!Number.isInteger(h))throw new RangeError(
`${r} is [${e}], and its data does not tell the sizes; feed { data, shape }`);return a.map(i=>i===n[0]?h:i)}function lt({
label:r,axes:t,shape:e},s,o){let a=(n,h)=>typeof n=="string"?Number.isInteger(e[h]):n===e[h];if(e.length!==t.length||!t.
every(a))throw new RangeError(`${r} was exported with the shape [${t}], not [${e}]`);t.forEach((n,h)=>{if(typeof n!="str\
ing")return;let i=e[h],[f,l]=s[n],c=o.get(n)??i;if(i<f||i>l)throw new RangeError(`${r} has ${n} = ${i}, and was exported\
 for ${f}..${l}`);if(i!==c)throw new RangeError(`${r} has ${n} = ${i}, and another has ${c}`);o.set(n,i)})}function dt(r){
let{label:t,data:e,shape:s}=r,o=b(r),a=`${t} has the shape [${s}], so it needs`;if(!M(e)){if(e.byteLength===o)return;throw new RangeError(
`${a} ${o/e.BYTES_PER_ELEMENT} values, not ${e.length}`)}if(e.size<x(o,4))throw new RangeError(`${a} ${x(o,4)} bytes, no\
t ${e.size}`);if(!(e.usage&GPUBufferUsage.COPY_SRC))throw new TypeError(`${t} needs the usage COPY_SRC`)}async function P(r,t){let e=await fetch(r,t).catch(s=>{throw t.signal?.throwIfAborted(),new Error(`could not fetch ${r} \
(${s.message}); it must be served over HTTP`)});if(!e.ok)throw new Error(`could not fetch ${r}: HTTP ${e.status}`);return e}
var G=({file:r})=>new URL(`/onnx-wgpu/${r}`,globalThis.origin).href;async function _({bytes:r,sha256:t},e){if(!t)return e.
length>=r;let s=new Uint8Array(await crypto.subtle.digest("SHA-256",e));return t===Array.from(s,o=>o.toString(16).padStart(
2,"0")).join("")}var O=class{#t;#e;#r;constructor(t,e,{onProgress:s,cache:o=!0},a){let n={loaded:0,total:e.reduce((h,{bytes:i})=>h+
i,0),downloaded:0};this.#t=a,this.#e=(h,i)=>{a.throwIfAborted(),n.loaded=Math.min(n.loaded+h,n.total),i&&(n.downloaded+=
h),s?.({...n})},this.#r=(async()=>{if(!o||!e.every(({sha256:f})=>f))return null;let h=await caches.open(`onnx-wgpu ${t.origin}${t.
pathname}`),i=e.map(G);for(let f of await h.keys())i.includes(f.url)||await h.delete(f);return h})().catch(()=>null)}async read(t,e){
let s=await this.#r,o=s&&await caches.match(G(t)).then(async i=>new Uint8Array(await i.arrayBuffer())).catch(()=>null);if(o&&
await _(t,o))return this.#e(o.length,!1),o;let a=new URL(t.file,e),n=await P(a,{signal:this.#t,cache:s?"no-store":"no-ca\
che"}),h=await this.#s(n);if(!await _(t,h))throw new Error(h.length<t.bytes?`${a} is cut short: it has ${h.length} of ${t.
bytes} bytes`:`${a} is damaged, or belongs to another export`);return await s?.put(G(t),new Response(h)).catch(()=>{}),h}async#s(t){
let e=t.body.getReader(),s=[];for(let a;a=(await e.read().catch(()=>({}))).value;)s.push(a),this.#e(a.length,!0);this.#t.
throwIfAborted();let o=new Uint8Array(s.reduce((a,{length:n})=>a+n,0));return s.reduce((a,n)=>(o.set(n,a),a+n.length),0),
o}};function W(r){let t=[],e=[],s=i=>i.map(f=>t.push(["number",f])-1),o=r.buffers.map(({bytes:i,weights:f},l)=>{let c=r.inputs.
findIndex(({buffer:u})=>u===l);return c>=0?{register:c}:f?{weight:e.push(i)-1}:{result:s([i])}}),a=r.dispatches.map(({shader:i,
bindings:f,parameters:l,grid:c})=>[{guards:[],scratch:[],dispatches:[{shader:i,bindings:f.map(([u,d],p)=>[u===r.status?-1:
p,d]),parameters:s(l),grid:s(c)}]}]),n=r.dispatches.map(({bindings:i},f)=>({choice:f,buffers:i.map(([l])=>l)})),h=r.outputs.
map(i=>({...i,shape:s(i.shape)}));return{...r,sizes:{},bufferBytes:2**28,weights:e,weightFiles:[{file:"weights.bin",bytes:e.
reduce((i,f)=>i+f,0)}],programs:{main:[0]},stages:[{when:{formulas:[],guards:[]},formulas:t,buffers:o,choices:a,steps:n,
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
let h=J(a.map(c=>this.#t.stages[c]),o),i=this.submit(c=>this.#i(c,h,k(h.formulas,o),s,`${t} ${n}`));if(!h.reads)return i;
s.push(...i);let f=h.reads.map(c=>s[c]),l=f.some(({data:c})=>M(c))?await this.download(f):f.map(({data:c})=>c);o=o.concat(
l.flatMap(D)),a=h.following}}submit(t){let{device:e}=this;e.pushErrorScope("out-of-memory"),e.pushErrorScope("validation");
try{let s=e.createCommandEncoder(),o=t(s);return e.queue.submit([s.finish()]),o}finally{this.#n.unshift(e.popErrorScope(),
e.popErrorScope())}}async download(t){let e=this.#a.splice(0),s=this.#t.failures,o=e.length||s?[{dtype:"uint32",shape:[],
data:this.#o("status",4)}]:[],a=[...t,...o],n=this.submit(u=>{let d=a.map((p,m)=>M(p.data)&&this.copy(u,p,this.#o(`stagi\
ng ${m}`,b(p),GPUBufferUsage.MAP_READ)));for(let{data:p}of o)u.clearBuffer(p);return d}),h=Promise.all(this.#n.splice(0)),
i=await Promise.allSettled(a.map(async(u,d)=>{let p=n[d],m=b(u),[w]=A(u.dtype);if(!p)return new w(u.data.slice().buffer);
await p.mapAsync(GPUMapMode.READ,0,T(m));let g=new w(p.getMappedRange(0,T(m)).slice(0,m));return p.unmap(),g})),f=(await h).
findLast(Boolean)??i.find(({reason:u})=>u)?.reason;if(f)throw new Error(`WebGPU failed: ${f.message}`);let l=i.map(({value:u})=>u),
[c]=o.length?l.pop():[];if(c)throw new RangeError(s?.[c]??X(...e[c-1]));return l}copy(t,e,s){let{data:o}=e,a=x(b(e),4);if(M(
o))t.copyBufferToBuffer(o,0,s,0,a);else{let n=new Uint8Array(o.buffer,o.byteOffset,o.byteLength),h=n.length<a?new Uint8Array(
a):n;h!==n&&h.set(n),this.device.queue.writeBuffer(s,0,h)}return s}release(){for(let t of this.#r.values())t.destroy();this.#r.
clear(),this.#s.clear(),this.#a=[],this.#n=[]}#o(t,e,s){let o=this.#r.get(t);if(o?.size>=T(e))return o;let a=Math.min(2*
(o?.size??0),this.#t.bufferBytes),n=v(this.device,Math.max(e,a),s);return o?.destroy(),this.#r.set(t,n),n}#i(t,e,s,o,a){
let n=c=>c.map(u=>s[u]),h=({dtype:c,table:u})=>C(c,n(u)),i=(c,u)=>{let{data:d}=c,p=b(c);return d.usage&GPUBufferUsage.STORAGE&&
d.size>=T(p)&&!(d.size%4)?d:this.copy(t,c,this.#o(u,p))},f=0,l=e.buffers.map((c,u)=>{let d=c.scratch?`scratch ${f++}`:`${a}\
 ${u}`;if("weight"in c)return this.weights[c.weight];if("register"in c)return i(o[c.register],d);if(c.table)return i({dtype:c.
dtype,shape:[c.table.length],data:h(c)},d);let p=Math.max(...n(c.result??c.scratch)),m=this.#t.bufferBytes;if(p>m)throw new RangeError(
`at these sizes a tensor takes ${p} bytes, and the limit is ${m}`);return this.#o(d,Math.max(p,c.scratch?F:0))});return this.#h(
t,e,s,l),e.results.map(c=>{let{dtype:u,register:d,buffer:p,bytes:m}=c,w=o[d]?.data??l[p]??(m?new(A(u))[0](Uint8Array.from(
m).buffer):h(c));return{dtype:u,shape:n(c.shape),data:w}})}#h(t,e,s,o){let a=V(e,s),n=this.#e,h=[];for(let{scratch:p}of a)
p.forEach((m,w)=>h[w]=this.#o(`spare ${w}`,Math.max(s[m],F)));let i=({times:p})=>p===void 0?1:s[p],f=0,l=0;for(let{choice:p}of e.
steps)for(let m of a[p].dispatches)f+=i(m);if(!f)return;let c=new Uint32Array(f*n/4),u=this.#o("parameters",Math.max(c.byteLength,
F),GPUBufferUsage.UNIFORM),d=t.beginComputePass();for(let p of e.steps){let m=([w])=>w===wt?this.#o("status",4):w===mt?this.#o(
"mailbox",this.#t.mailboxBytes):o[p.buffers[w]]??h[w-p.buffers.length];for(let w of a[p.choice].dispatches){let{shader:g,
bindings:y,parameters:$,grid:E,times:nt,failure:q}=w,at=this.#c(p,w,[u,...y.map(m)]),it=q?this.#a.push([p.node,q,s]):0;d.
setPipeline(this.pipelines[g]);for(let I=0;I<i(w);I++,l+=n){let L=l/4;nt!==void 0&&(c[L++]=I);for(let ct of $)c[L++]=s[ct];
c[L]=it,d.setBindGroup(0,at,[l]),d.dispatchWorkgroups(s[E[0]],s[E[1]])}}}d.end(),this.device.queue.writeBuffer(u,0,c)}#c(t,e,s){
this.#s.has(t)||this.#s.set(t,new Map);let o=this.#s.get(t),a=o.get(e);if(a?.buffers.every((i,f)=>i===s[f]))return a.group;
let n=s.map((i,f)=>{let l=f&&e.bindings[f-1][1],c=f?Math.min(this.#t.windowBytes,i.size-l):this.#e;return{binding:f,resource:{
buffer:i,offset:l,size:c}}}),h=this.device.createBindGroup({layout:this.pipelines[e.shader].getBindGroupLayout(0),entries:n});
return o.set(e,{buffers:s,group:h}),h}};var S=r=>Number.isSafeInteger(r)&&r>=0,Z={maxTokens:[S,"a whole number"],temperature:[r=>r>=0&&r<=1e6,"0 or more"],topK:[
S,"a whole number"],topP:[r=>r>0&&r<=1,"above 0 and at most 1"],repetitionPenalty:[r=>r>=1e-6&&r<=1e6,"above 0"],seed:[S,
"a whole number"]},gt=1e-6,tt=r=>Array.from(r??[],t=>typeof t=="bigint"?Number(t):t),et=(r,t)=>({dtype:"int32",shape:r,data:Int32Array.
from(t)}),R=class{#t;#e;#r=[];#s=0;#n=[];#a;constructor(t,e){this.#t=t,this.#e=e}generate(t,{stop:e,signal:s,...o},a){let{
context:n,vocabulary:h,defaults:i,samples:f,ends:l}=this.#e,c=tt(t);if(typeof t=="string"||!c.length)throw new TypeError(
"the prompt must be a list of ids, and not empty");let u=c.findIndex(m=>!S(m)||m>=h);if(u>=0)throw new RangeError(`the i\
d ${c[u]} is not among ${h}`);if(c.length>=n)throw new RangeError(`the prompt has ${c.length} tokens, which leaves no ro\
om in a context of ${n}`);let d={...i,maxTokens:n,seed:Math.floor(Math.random()*2**53)};!f&&(o.topK??o.topP)!==void 0&&(d.
temperature=1);for(let[m,w]of Object.entries(o)){if(!Object.hasOwn(Z,m))throw new TypeError(`generate has no option ${U(
m)}`);let[g,y]=Z[m];if(w!==void 0){if(typeof w!="number"||!g(w))throw new RangeError(`${m} must be ${y}, not ${w}`);d[m]=
w}}let p=[...l,...tt(typeof e=="object"?e:[e??-1])];if(!p.every(Number.isInteger))throw new TypeError("stop takes ids");
return this.#o(c,d,p,s,a)}release(){for(let{data:t}of this.#r.splice(0))t.destroy();this.#s=0,this.#n=[]}async*#o(t,e,s,o,a){
let{logits:n,few:h,context:i}=this.#e,{temperature:f,topK:l,topP:c,repetitionPenalty:u}=e,d=l||n,p=Math.min(i,t.length+e.
maxTokens),m=f<gt||d===1?"best":d<=h?"few":d<n||c<1?"many":"any",w=Float32Array.of(u,f,c<1?c:2,d),g=new Uint8Array(n),y=BigUint64Array.
of(BigInt(e.seed)*0x9e3779b97f4a7c15n),$=[{dtype:"float32",shape:[4],data:w},{dtype:"bool",shape:[n],data:g},{dtype:"uin\
t64",shape:[],data:y}];for(let E of t)g[E]=1;for(;t.length<p;y[0]++){let E=await a(()=>this.#i(t,m,$,t.length+1<p,o));if(s.
includes(E))return;t.push(E),g[E]=1,yield E}}async#i(t,e,s,o,a){let n=this.#t;a?.throwIfAborted(),await this.#h(t,a);let[
h]=await n.run(e,[this.#a,...s]),i=o&&t.length<this.#s,[[[f]]]=await Promise.all([n.download([h]),i&&this.#c(h)]);return i&&
this.#n.push(f),f}async#h(t,e){let s=this.#n,{pieceTokens:o}=this.#e,a=0;for(;a<t.length&&s[a]===t[a];)a++;if(!(a===t.length&&
a===s.length))for(s.length=Math.min(a,t.length-1),t.length>this.#s&&this.#f(t.length);s.length<t.length;){let n=t.slice(
s.length,s.length+o);if(await this.#c(et([1,n.length],n)),s.push(...n),s.length===t.length)return;await this.#t.device.queue.
onSubmittedWorkDone(),e?.throwIfAborted()}}async#c(t){[this.#a]=await this.#t.run("step",[t,et([],[this.#n.length]),...this.#r])}#f(t){
let{caches:e,firstCapacity:s,context:o}=this.#e,a=this.#t,n=Math.min(Math.max(2**Math.ceil(Math.log2(t)),s),o),h=this.#r;
this.#r=a.submit(i=>e.map(({dtype:f,heads:l,size:c},u)=>{let d=[1,l,n,c],p=b({dtype:f,shape:d}),m=v(a.device,p),w=h[u]&&
b(h[u])/l;for(let g=0;w&&g<l;g++)i.copyBufferToBuffer(h[u].data,g*w,m,g*p/l,w);return{dtype:f,shape:d,data:m}}));for(let{
data:i}of h)i.destroy();this.#s=n}};var rt=2,yt=3,Dt=r=>A(r)[0];async function jt(r=new URL(".",import.meta.url),t={}){let e=st(r),s=e.pathname.endsWith("/")?
new URL("plan.json",e):e,o=new AbortController,a=AbortSignal.any([o.signal,t.signal??o.signal]),n=await bt(s,a),h=t.device??
await $t(n.features),i=new B(n,h),f=new N(n,i,!t.device);try{ot(n.features,h.features,"this device");let l=new O(s,[n.shaderFile??
[],n.weightFiles].flat(),t,a),c=t.weights?st(t.weights):s,u=Promise.all([At(n,i,l,s,a),Et(n,i,l,c)]);return await Promise.
race([u,new Promise(d=>a.addEventListener("abort",d))]),a.throwIfAborted(),await i.download([]),f}catch(l){throw o.abort(
l),f.destroy(),l}}function st(r){let t=new URL(r,globalThis.document?.baseURI??import.meta.url);return/(\/|\.json)$/.test(
t.pathname)||(t.pathname+="/"),t}async function bt(r,t){let e=await(await P(r,{signal:t,cache:"no-store"})).json().catch(
()=>{throw t.throwIfAborted(),new Error(`${r} is not valid JSON`)});if(e?.format===1)return W(e);if(e?.format===rt)return e;
throw new Error(`${r} has format ${e?.format}, and this module reads formats up to ${rt}`)}async function $t(r){let t=await globalThis.
navigator?.gpu?.requestAdapter({powerPreference:"high-performance"});if(!t)throw new Error("WebGPU is not available: it \
needs a recent browser, and HTTPS or localhost");return ot(r,t.features,"this browser"),t.requestDevice({requiredFeatures:r,
requiredLimits:{maxBufferSize:t.limits.maxBufferSize}})}function ot(r,t,e){let s=r.filter(o=>!t.has(o));if(s.length)throw new Error(
`${e} lacks the WebGPU feature ${s.join(", ")}; export again without it`)}async function At({shaders:r,shaderFile:t},e,s,o,a){
let{device:n}=e,h=t&&await s.read(t,o);e.pipelines=await Promise.all(r.map(async({file:i,name:f=i,start:l,end:c,writable:u})=>{
let d=h?new TextDecoder().decode(h.subarray(l,c)):await(await P(new URL(i,o),{signal:a})).text(),m=["uniform",...u.map(y=>y?
"storage":"read-only-storage")].map((y,$)=>({binding:$,visibility:GPUShaderStage.COMPUTE,buffer:{type:y,hasDynamicOffset:!$}})),
w=n.createPipelineLayout({bindGroupLayouts:[n.createBindGroupLayout({entries:m})]}),g=n.createShaderModule({code:d,label:f});
return n.createComputePipelineAsync({layout:w,compute:{module:g}}).catch(async y=>{let[$]=(await g.getCompilationInfo()).
messages;throw new Error(`shader ${f} did not compile: ${$?`line ${$.lineNum}: ${$.message}`:y.message}`)})}))}async function Et({
weights:r,weightFiles:t},e,s,o){let{device:a}=e;e.submit(()=>r.forEach(f=>e.weights.push(v(a,f))));let n=0,h=0,i=async()=>{
for(let f;f=t[n++];){let l=-h;h+=f.bytes;let c=await s.read(f,o);e.submit(()=>e.weights.forEach(u=>{let d=Math.max(l,0),
p=Math.min(l+u.size,f.bytes);d<p&&a.queue.writeBuffer(u,d-l,c,d,p-d),l+=u.size})),await a.queue.onSubmittedWorkDone()}};
await Promise.all(Array.from({length:yt},i))}var N=class{#t;#e;#r;#s;#n=Promise.resolve();#a;constructor(t,e,s){let o=({
name:a,dtype:n,shape:h})=>({name:a,dtype:n,shape:[...h]});this.name=t.name,this.inputs=t.inputs.map(o),this.outputs=t.outputs.
map(o),this.sizes=structuredClone(t.sizes),this.context=t.language?.context,this.device=e.device,this.#t=t,this.#e=e,this.#r=
t.language&&new R(e,t.language),this.#s=s,this.device.lost.then(({message:a})=>this.#a??=`the GPU device was lost: ${a}`)}run(t,{
onDevice:e=!1}={}){return this.#i(async()=>{if(this.#r)throw new TypeError("this is a language model: call generate");let s=this.#e,
o=this.#t.outputs.map(({name:c})=>c),a=e===!0?o:e||[],n=[a].flat().find(c=>!o.includes(c));if(n!==void 0)throw new TypeError(
`the model has no output ${U(n)}; it has ${U(o)}`);let h=await s.run("main",j(this.#t,t??{})),i=c=>[a].flat().includes(o[c]),
f=h.map((c,u)=>i(u)&&s.submit(d=>s.copy(d,c,v(this.device,b(c))))),l=await s.download(h.filter((c,u)=>!i(u)));return Object.
fromEntries(h.map(({dtype:c,shape:u},d)=>[o[d],{dtype:c,shape:u,dims:u,data:f[d]||l.shift()}]))})}generate(t,e={}){if(!this.#r)
throw new TypeError("this is no language model: call run");return this.#r.generate(t,e,s=>this.#i(s))}destroy(){this.#a=
"the model was destroyed",this.#o();for(let t of this.#e.weights)t.destroy();this.#s&&this.device.destroy()}#o(){this.#r?.
release(),this.#e.release()}#i(t){let e=()=>{if(this.#a)throw new Error(this.#a)},s=this.#n.then(e).then(t).catch(o=>{throw this.#o(),
e(),o});return this.#n=s.catch(()=>{}),s}};export{Dt as arrayTypeOf,jt as load};
