// Runs an export of onnx-wgpu; see model.d.ts. Apache-2.0. Built from source 1abb1e4253403a00.
var ft={float64:[Float64Array,64],float32:[Float32Array,32],float16:[Uint16Array,16],bfloat16:[Uint16Array,16],int64:[BigInt64Array,
64],int32:[Int32Array,32],int16:[Int16Array,16],int8:[Int8Array,8],uint64:[BigUint64Array,64],uint32:[Uint32Array,32],uint16:[
Uint16Array,16],int4:[Uint8Array,4],uint4:[Uint8Array,4],float4_e2m1fn:[Uint8Array,4],int2:[Uint8Array,2],uint2:[Uint8Array,
2]},E=r=>ft[r]??[Uint8Array,8],x=(r,t)=>Math.ceil(r/t)*t,N=r=>r.reduce((t,e)=>t*e,1),b=({dtype:r,shape:t})=>Math.ceil(N(
t)*E(r)[1]/8),O=r=>x(r||1,32),U=r=>r instanceof GPUBuffer;function _(r,t){let[e]=E(r);return e.from(t,/int64/.test(r)?s=>BigInt(
s)-BigInt(s===2**63):Number)}function W(r){return Array.from(r,t=>{if(typeof t=="bigint"&&!Number.isSafeInteger(Number(t)))
throw new RangeError(`${t} is too large to decide a size; export with --fix`);return Number(t)})}var A=JSON.stringify;function Y({inputs:r,sizes:t},e){let s=r.map(({name:i})=>i),o=Object.keys(e).find(i=>!s.includes(i));
if(o!==void 0)throw new TypeError(`the model has no input ${A(o)}; it has ${A(s)}`);let a=r.map(i=>ut(i,e)),n=new Map,c=[
...a].sort((i,h)=>!i.shape-!h.shape);for(let i of c)i.shape??=dt(i,n),lt(i,t,n),pt(i);return a}function ut({name:r,dtype:t,
shape:e},s){if(!Object.hasOwn(s,r))throw new TypeError(`no feed was given for ${A(r)}`);let o=s[r],a=`input ${A(r)}`,n=ArrayBuffer.
isView(o)||U(o)?o:o?.data,[c]=E(t),i=n?.[Symbol.toStringTag];if(i!==c.name&&!U(n)&&!(t==="float16"&&i==="Float16Array"))
throw new TypeError(`${a} is ${t}, so it needs a ${c.name}`);let h=o.shape??o.dims;if(o.dims&&String(o.dims)!==String(h))
throw new RangeError(`${a} has the shape [${h}] but the dims [${o.dims}]`);return{label:a,dtype:t,axes:e,data:n,shape:h&&
Array.from(h,Number)}}function dt({label:r,dtype:t,axes:e,data:s},o){let a=e.map(i=>o.get(i)??i),n=a.filter(i=>typeof i==
"string");if(!n.length)return a;let c=s.length/N(a.filter(i=>i!==n[0]));if(n.length>1||E(t)[1]<8||!Number.isInteger(c))throw new RangeError(
`${r} is [${e}], and its data does not tell the sizes; feed { data, shape }`);return a.map(i=>i===n[0]?c:i)}function lt({
label:r,axes:t,shape:e},s,o){let a=(n,c)=>typeof n=="string"?Number.isInteger(e[c]):n===e[c];if(e.length!==t.length||!t.
every(a))throw new RangeError(`${r} was exported with the shape [${t}], not [${e}]`);t.forEach((n,c)=>{if(typeof n!="str\
ing")return;let i=e[c],[h,l]=s[n],f=o.get(n)??i;if(i<h||i>l)throw new RangeError(`${r} has ${n} = ${i}, and was exported\
 for ${h}..${l}`);if(i!==f)throw new RangeError(`${r} has ${n} = ${i}, and another has ${f}`);o.set(n,i)})}function pt(r){
let{label:t,data:e,shape:s}=r,o=b(r),a=`${t} has the shape [${s}], so it needs`;if(!U(e)){if(e.byteLength===o)return;throw new RangeError(
`${a} ${o/e.BYTES_PER_ELEMENT} values, not ${e.length}`)}if(e.size<x(o,4))throw new RangeError(`${a} ${x(o,4)} bytes, no\
t ${e.size}`);if(!(e.usage&GPUBufferUsage.COPY_SRC))throw new TypeError(`${t} needs the usage COPY_SRC`)}async function R(r,t){let e=await fetch(r,t).catch(s=>{throw t.signal?.throwIfAborted(),new Error(`could not fetch ${r} \
(${s.message}); it must be served over HTTP`)});if(!e.ok)throw new Error(`could not fetch ${r}: HTTP ${e.status}`);return e}
var k=({file:r})=>new URL(`/onnx-wgpu/${r}`,globalThis.origin).href;async function H({bytes:r,sha256:t},e){if(!t)return e.
length>=r;let s=new Uint8Array(await crypto.subtle.digest("SHA-256",e));return t===Array.from(s,o=>o.toString(16).padStart(
2,"0")).join("")}var S=class{#t;#e;#r;constructor(t,e,{onProgress:s,cache:o=!0},a){let n={loaded:0,total:e.reduce((c,{bytes:i})=>c+
i,0),downloaded:0};this.#t=a,this.#e=(c,i)=>{a.throwIfAborted(),n.loaded=Math.min(n.loaded+c,n.total),i&&(n.downloaded+=
c),s?.({...n})},this.#r=(async()=>{if(!o||!e.every(({sha256:h})=>h))return null;let c=await caches.open(`onnx-wgpu ${t.origin}${t.
pathname}`),i=e.map(k);for(let h of await c.keys())i.includes(h.url)||await c.delete(h);return c})().catch(()=>null)}async read(t,e){
let s=await this.#r,o=s&&await caches.match(k(t)).then(async i=>new Uint8Array(await i.arrayBuffer())).catch(()=>null);if(o&&
await H(t,o))return this.#e(o.length,!1),o;let a=new URL(t.file,e),n=await R(a,{signal:this.#t,cache:s?"no-store":"no-ca\
che"}),c=await this.#a(n);if(!await H(t,c))throw new Error(c.length<t.bytes?`${a} is cut short: it has ${c.length} of ${t.
bytes} bytes`:`${a} has changed since the export: it is stale, damaged, or has other line ends`);return await s?.put(k(t),
new Response(c)).catch(()=>{}),c}async#a(t){let e=t.body.getReader(),s=[];for(let a;a=(await e.read().catch(()=>({}))).value;)
s.push(a),this.#e(a.length,!0);this.#t.throwIfAborted();let o=new Uint8Array(s.reduce((a,{length:n})=>a+n,0));return s.reduce(
(a,n)=>(o.set(n,a),a+n.length),0),o}};function K(r){let t=[],e=[],s=i=>i.map(h=>t.push(["number",h])-1),o=r.buffers.map(({bytes:i,weights:h},l)=>{let f=r.inputs.
findIndex(({buffer:d})=>d===l);return f>=0?{register:f}:h?{weight:e.push(i)-1}:{result:s([i])}}),a=r.dispatches.map(({shader:i,
bindings:h,parameters:l,grid:f})=>[{guards:[],scratch:[],dispatches:[{shader:i,bindings:h.map(([d,u],p)=>[d===r.status?-1:
p,u]),parameters:s(l),grid:s(f)}]}]),n=r.dispatches.map(({bindings:i},h)=>({choice:h,buffers:i.map(([l])=>l)})),c=r.outputs.
map(i=>({...i,shape:s(i.shape)}));return{...r,sizes:{},bufferBytes:2**28,weights:e,weightFiles:[{file:"weights.bin",bytes:e.
reduce((i,h)=>i+h,0)}],programs:{main:[0]},stages:[{when:{formulas:[],guards:[]},formulas:t,buffers:o,choices:a,steps:n,
results:c}]}}var J=(r,t)=>t?Math.floor(r/t):0,mt={"+":(r,t)=>r+t,"-":(r,t)=>r-t,"*":(r,t)=>r*t,"/":(r,t)=>r/t,"//":J,"%":(r,t)=>t?r-t*
J(r,t):0,"<":(r,t)=>+(r<t),"==":(r,t)=>+(r===t),min:Math.min,max:Math.max,pow:Math.pow,sqrt:Math.sqrt,floor:Math.floor,ceil:Math.
ceil,float32:Math.fround,round:r=>Math.abs(r%1)===.5?2*Math.round(r/2):Math.round(r),float32_bits:r=>new Uint32Array(Float32Array.
of(r).buffer)[0],integer:r=>Math.abs(r)<9223372036854776e3?Math.trunc(r):0};function q(r,t){let e=new Float64Array(r.length);
for(let s=0;s<e.length;s++){let o=r[s],a=o[0],n=o[1];e[s]=a==="number"?n:a==="symbol"?t[n]:mt[a](e[n],e[o[2]])}return e}
var V=(r,t)=>r.every(([e,s,o])=>t[e]>=(s??-1/0)&&t[e]<=(o??1/0)),X=r=>new RangeError(`${r} was not exported for these si\
zes or values`);function Q(r,t){let e=r.find(({when:s})=>V(s.guards,q(s.formulas,t)));if(!e)throw X("the model");if(e.refusal)
throw new RangeError(`the model fails on such feeds, as in: ${e.refusal}`);return e}function Z({choices:r,steps:t},e){let s=r.
map(a=>a.find(({guards:n})=>V(n,e))),o=t.find(({choice:a})=>!s[a]);if(o)throw X(o.node);return s}var tt=(r,[t,...e],s)=>`${r}\
: ${t.replaceAll("{}",()=>s[e.shift()])}`;var gt=-2,wt=-1,et=256,C=1<<20;function T(r,t,e=GPUBufferUsage.STORAGE|GPUBufferUsage.COPY_SRC){let s=O(t),o=r.limits.maxBufferSize;
if(s>o)throw new RangeError(`a tensor takes ${s} bytes, and this device allows ${o}`);return r.createBuffer({size:s,usage:e|
GPUBufferUsage.COPY_DST})}var I=class{weights=[];pipelines=[];#t;#e=et;#r=new Map;#a=new Map;#n=[];#s=[];constructor(t,e){
this.#t=t,this.device=e;for(let{dispatches:s}of t.stages.flatMap(({choices:o=[]})=>o.flat()))for(let{parameters:o}of s)this.#e=
Math.max(this.#e,x(4*o.length+8,et))}async run(t,e){let s=[...e],o=e.flatMap(({shape:n})=>n),a=this.#t.programs[t];for(let n=0;;n++){
let c=Q(a.map(d=>this.#t.stages[d]),o),i=this.submit(d=>this.#i(d,c,q(c.formulas,o),s,`${t} ${n}`));if(!c.reads)return i;
s.push(...i);let h=c.reads.map(d=>s[d]),f=h.some(({data:d})=>U(d))?await this.download(h,"read"):h.map(({data:d})=>d);o=
o.concat(f.flatMap(W)),a=c.following}}submit(t){let{device:e}=this;e.pushErrorScope("out-of-memory"),e.pushErrorScope("v\
alidation");try{let s=e.createCommandEncoder(),o=t(s);return e.queue.submit([s.finish()]),o}finally{this.#n.unshift(e.popErrorScope(),
e.popErrorScope())}}async download(t,e="output"){let s=this.#s.splice(0),o=this.#t.failures,a=s.length||o?[{dtype:"uint3\
2",shape:[],data:this.#o("status",4)}]:[],n=[...t,...a],c=this.submit(u=>{let p=n.map((m,g)=>U(m.data)&&this.copy(u,m,this.#o(
`${e} ${g}`,b(m),GPUBufferUsage.MAP_READ)));for(let{data:m}of a)u.clearBuffer(m);return p}),i=Promise.all(this.#n.splice(
0)),h=await Promise.allSettled(n.map(async(u,p)=>{let m=c[p],g=b(u),[w]=E(u.dtype);if(!m)return new w(u.data.slice().buffer);
await m.mapAsync(GPUMapMode.READ,0,O(g));let y=new w(m.getMappedRange(0,O(g)).slice(0,g));return m.unmap(),y})),l=(await i).
findLast(Boolean)??h.find(({reason:u})=>u)?.reason;if(l)throw new Error(`WebGPU failed: ${l.message}`);let f=h.map(({value:u})=>u),
[d]=a.length?f.pop():[];if(d)throw new RangeError(o?.[d]??tt(...s[d-1]));return f}copy(t,e,s){let{data:o}=e,a=x(b(e),4);
if(U(o))t.copyBufferToBuffer(o,0,s,0,a);else{let n=new Uint8Array(o.buffer,o.byteOffset,o.byteLength),c=n.length<a?new Uint8Array(
a):n;c!==n&&c.set(n),this.device.queue.writeBuffer(s,0,c)}return s}release(){for(let t of this.#r.values())t.destroy();this.#r.
clear(),this.#a.clear(),this.#s=[],this.#n=[]}#o(t,e,s){let o=this.#r.get(t);if(o?.size>=O(e))return o;let a=Math.min(2*
(o?.size??0),this.#t.bufferBytes),n=T(this.device,Math.max(e,a),s);return o?.destroy(),this.#r.set(t,n),n}#i(t,e,s,o,a){
let n=f=>f.map(d=>s[d]),c=({dtype:f,table:d})=>_(f,n(d)),i=(f,d)=>{let{data:u}=f,p=b(f);return u.usage&GPUBufferUsage.STORAGE&&
u.size>=O(p)&&!(u.size%4)?u:this.copy(t,f,this.#o(d,p))},h=0,l=e.buffers.map((f,d)=>{let u=f.scratch?`scratch ${h++}`:`${a}\
 ${d}`;if("weight"in f)return this.weights[f.weight];if("register"in f)return i(o[f.register],u);if(f.table)return i({dtype:f.
dtype,shape:[f.table.length],data:c(f)},u);let p=Math.max(...n(f.result??f.scratch)),m=this.#t.bufferBytes;if(p>m)throw new RangeError(
`at these sizes a tensor takes ${p} bytes, and the limit is ${m}`);return this.#o(u,Math.max(p,f.scratch?C:0))});return this.#c(
t,e,s,l),e.results.map(f=>{let{dtype:d,register:u,buffer:p,bytes:m}=f,g=o[u]?.data??l[p]??(m?new(E(d))[0](Uint8Array.from(
m).buffer):c(f));return{dtype:d,shape:n(f.shape),data:g}})}#c(t,e,s,o){let a=Z(e,s),n=this.#e,c=[];for(let{scratch:p}of a)
p.forEach((m,g)=>c[g]=this.#o(`spare ${g}`,Math.max(s[m],C)));let i=({times:p})=>p===void 0?1:s[p],h=0,l=0;for(let{choice:p}of e.
steps)for(let m of a[p].dispatches)h+=i(m);if(!h)return;let f=new Uint32Array(h*n/4),d=this.#o("parameters",Math.max(f.byteLength,
C),GPUBufferUsage.UNIFORM),u=t.beginComputePass();for(let p of e.steps){let m=([g])=>g===wt?this.#o("status",4):g===gt?this.#o(
"mailbox",this.#t.mailboxBytes):o[p.buffers[g]]??c[g-p.buffers.length];for(let g of a[p.choice].dispatches){let{shader:w,
bindings:y,parameters:$,grid:v,times:B,failure:M}=g,P=this.#h(p,g,[d,...y.map(m)]),ct=M?this.#s.push([p.node,M,s]):0;u.setPipeline(
this.pipelines[w]);for(let F=0;F<i(g);F++,l+=n){let G=l/4;B!==void 0&&(f[G++]=F);for(let ht of $)f[G++]=s[ht];f[G]=ct,u.
setBindGroup(0,P,[l]),u.dispatchWorkgroups(s[v[0]],s[v[1]])}}}u.end(),this.device.queue.writeBuffer(d,0,f)}#h(t,e,s){this.#a.
has(t)||this.#a.set(t,new Map);let o=this.#a.get(t),a=o.get(e);if(a?.buffers.every((i,h)=>i===s[h]))return a.group;let n=s.
map((i,h)=>{let l=h&&e.bindings[h-1][1],f=h?Math.min(this.#t.windowBytes,i.size-l):this.#e;return{binding:h,resource:{buffer:i,
offset:l,size:f}}}),c=this.device.createBindGroup({layout:this.pipelines[e.shader].getBindGroupLayout(0),entries:n});return o.
set(e,{buffers:s,group:c}),c}};var L=r=>Number.isSafeInteger(r)&&r>=0,st={maxTokens:[L,"a whole number"],temperature:[r=>r>=0&&r<=1e6,"0 or more"],topK:[
L,"a whole number"],topP:[r=>r>0&&r<=1,"above 0 and at most 1"],repetitionPenalty:[r=>r>=1e-6&&r<=1e6,"above 0"],seed:[L,
"a whole number"]},yt=1e-6,D=1,bt=2,rt=r=>Array.from(r??[],t=>typeof t=="bigint"?Number(t):t),ot=(r,t)=>({dtype:"int32",
shape:r,data:Int32Array.from(t)}),z=class{#t;#e;#r=[];#a=0;#n=[];#s;#o=[];#i;#c;constructor(t,e){this.#t=t,this.#e=e}generate(t,{
stop:e,signal:s,...o},a){let{context:n,vocabulary:c,defaults:i,samples:h,ends:l}=this.#e,f=rt(t);if(typeof t=="string"||
!f.length)throw new TypeError("the prompt must be a list of ids, and not empty");let d=f.findIndex(m=>!L(m)||m>=c);if(d>=
0)throw new RangeError(`the id ${f[d]} is not among ${c}`);if(f.length>=n)throw new RangeError(`the prompt has ${f.length}\
 tokens, which leaves no room in a context of ${n}`);let u={maxTokens:n,...i,seed:Math.floor(Math.random()*2**53)};!h&&(o.
topK??o.topP)!==void 0&&(u.temperature=1);for(let[m,g]of Object.entries(o)){if(!Object.hasOwn(st,m))throw new TypeError(
`generate has no option ${A(m)}`);let[w,y]=st[m];if(g!==void 0){if(typeof g!="number"||!w(g))throw new RangeError(`${m} \
must be ${y}, not ${g}`);u[m]=g}}let p=[...l,...rt(typeof e=="object"?e:[e??-1])];if(!p.every(Number.isInteger))throw new TypeError(
"stop takes ids");return this.#h(f,u,p,s,a)}release(){for(let{data:t}of[...this.#r.splice(0),...this.#n.splice(0),...this.#s?.
states??[]])t.destroy();this.#s=void 0,this.#a=0,this.#o=[]}async*#h(t,e,s,o,a){let{logits:n,few:c,context:i}=this.#e,{temperature:h,
topK:l,topP:f,repetitionPenalty:d}=e,u=l||n,p=Math.min(i,t.length+e.maxTokens),m=h<yt||u===1?"best":u<=c?"few":u<n||f<1?
"many":"any",g=Float32Array.of(d,h,f<1?f:2,u),w=new Uint8Array(n),y=BigUint64Array.of(BigInt(e.seed)*0x9e3779b97f4a7c15n),
$=[{dtype:"float32",shape:[4],data:g},{dtype:"uint8",shape:[n],data:w},{dtype:"uint64",shape:[],data:y}];for(let v of t)
w[v]=D;for(let v=t.length;t.length<p;y[0]++){let B=this.#l(t.length,t.length-v);for(let P of B)w[P]|=bt;let M=await a(()=>this.#p(
t,m,$,t.length+1<p,o));for(let P of B)w[P]&=D;if(o?.throwIfAborted(),s.includes(M))return;t.push(M),w[M]=D,yield M}}#l(t,e){
let{suppressed:s=[],suppressedFirst:o=[],minLength:a=0,minTokens:n,ends:c}=this.#e,i=n?e<n:t<a;return s.concat(e?[]:o,i?
c:[])}#u(t){let e=this.#e.switch;return e?t>e?"long":"short":"step"}async#p(t,e,s,o,a){let n=this.#t;if(await this.#m(t,
a),a?.aborted)return;let[c]=await n.run(e,[this.#i,...s]),i=o&&t.length<this.#a&&this.#u(t.length+1)===this.#c,[[[h]]]=await Promise.
all([n.download([c]),i&&this.#d(c)]);return i&&this.#o.push(h),h}async#m(t,e){let s=this.#o,{pieceTokens:o}=this.#e,a=this.#u(
t.length);a!==this.#c&&(s.length=0),this.#c=a;let n=0;for(;n<t.length&&s[n]===t[n];)n++;if(e?.aborted||n===t.length&&n===
s.length)return;let c=n===s.length&&n===t.length-1;for(this.#g(Math.min(n,t.length-1)),t.length>this.#a&&this.#w(t.length);s.
length<t.length&&!e?.aborted;){let i=t.slice(s.length,s.length+o);await this.#d(ot([1,i.length],i)),s.push(...i),s.length<
t.length&&await this.#t.device.queue.onSubmittedWorkDone()}!c&&this.#s&&(this.#f(this.#n,this.#s.states),this.#s.length=
s.length)}#g(t){let{states:e}=this.#e,s=this.#o,o=this.#t;if(e&&!this.#s){let a=()=>e.map(n=>({...n,data:T(o.device,b(n))}));
this.#n=a(),this.#s={length:0,states:a()}}e&&(t<s.length||!t)&&(t=this.#s.length=this.#s.length<=t?this.#s.length:0,t?this.#f(
this.#s.states,this.#n):o.submit(a=>this.#n.forEach(({data:n})=>a.clearBuffer(n)))),s.length=t}#f(t,e){this.#t.submit(s=>e.
forEach(({data:o},a)=>this.#t.copy(s,t[a],o)))}async#d(t){let e=[t,ot([],[this.#o.length]),...this.#r,...this.#n],[s,...o]=await this.#t.
run(this.#c,e);this.#i=s,this.#n.length&&this.#f(o,this.#n)}#w(t){let{caches:e,firstCapacity:s,context:o}=this.#e,a=this.#t,
n=Math.min(Math.max(2**Math.ceil(Math.log2(t)),s),o),c=this.#r;this.#r=a.submit(i=>e.map(({dtype:h,heads:l,size:f},d)=>{
let u=[1,l,n,f],p=b({dtype:h,shape:u}),m=T(a.device,p),g=c[d]&&b(c[d])/l;for(let w=0;g&&w<l;w++)i.copyBufferToBuffer(c[d].
data,w*g,m,w*p/l,g);return{dtype:h,shape:u,data:m}}));for(let{data:i}of c)i.destroy();this.#a=n}};var nt=2,$t=3,_t=r=>E(r)[0];async function Wt(r=new URL(".",import.meta.url),t={}){let e=at(r),s=e.pathname.endsWith("/")?
new URL("plan.json",e):e,o=new AbortController,a=AbortSignal.any([o.signal,t.signal??o.signal]),n=await Et(s,a),c=t.device??
await At(n.features),i=new I(n,c),h=new j(n,i,!t.device);try{it(n.features,c.features,"this device");let l=new S(s,[n.shaderFile??
[],n.weightFiles].flat(),t,a),f=t.weights?at(t.weights):s,d=Promise.all([Ut(n,i,l,s,a),Mt(n,i,l,f)]);return await Promise.
race([d,new Promise(u=>a.addEventListener("abort",u))]),a.throwIfAborted(),await i.download([]),h}catch(l){throw o.abort(
l),h.destroy(),l}}function at(r){let t=new URL(r,globalThis.document?.baseURI??import.meta.url);return/(\/|\.json)$/.test(
t.pathname)||(t.pathname+="/"),t}async function Et(r,t){let e=await(await R(r,{signal:t,cache:"no-store"})).json().catch(
()=>{throw t.throwIfAborted(),new Error(`${r} is not valid JSON`)});if(e?.format===1)return K(e);if(e?.format===nt)return e;
throw new Error(`${r} has format ${e?.format}, and this module reads formats up to ${nt}`)}async function At(r){let t=await globalThis.
navigator?.gpu?.requestAdapter({powerPreference:"high-performance"});if(!t)throw new Error("WebGPU is not available: it \
needs a recent browser, and HTTPS or localhost");return it(r,t.features,"this browser"),t.requestDevice({requiredFeatures:r,
requiredLimits:{maxBufferSize:t.limits.maxBufferSize}})}function it(r,t,e){let s=r.filter(o=>!t.has(o));if(s.length)throw new Error(
`${e} lacks the WebGPU feature ${s.join(", ")}; export again without it`)}async function Ut({shaders:r,shaderFile:t},e,s,o,a){
let{device:n}=e,c=t&&await s.read(t,o);e.pipelines=await Promise.all(r.map(async({file:i,name:h=i,start:l,end:f,writable:d})=>{
let u=c?new TextDecoder().decode(c.subarray(l,f)):await(await R(new URL(i,o),{signal:a})).text(),m=["uniform",...d.map(y=>y?
"storage":"read-only-storage")].map((y,$)=>({binding:$,visibility:GPUShaderStage.COMPUTE,buffer:{type:y,hasDynamicOffset:!$}})),
g=n.createPipelineLayout({bindGroupLayouts:[n.createBindGroupLayout({entries:m})]}),w=n.createShaderModule({code:u,label:h});
return n.createComputePipelineAsync({layout:g,compute:{module:w}}).catch(async y=>{let[$]=(await w.getCompilationInfo()).
messages;throw new Error(`shader ${h} did not compile: ${$?`line ${$.lineNum}: ${$.message}`:y.message}`)})}))}async function Mt({
weights:r,weightFiles:t},e,s,o){let{device:a}=e;e.submit(()=>r.forEach(h=>e.weights.push(T(a,h))));let n=0,c=0,i=async()=>{
for(let h;h=t[n++];){let l=-c;c+=h.bytes;let f=await s.read(h,o);e.submit(()=>e.weights.forEach(d=>{let u=Math.max(l,0),
p=Math.min(l+d.size,h.bytes);u<p&&a.queue.writeBuffer(d,u-l,f,u,p-u),l+=d.size})),await a.queue.onSubmittedWorkDone()}};
await Promise.all(Array.from({length:$t},i))}var j=class{#t;#e;#r;#a;#n=Promise.resolve();#s;constructor(t,e,s){let o=({
name:a,dtype:n,shape:c})=>({name:a,dtype:n,shape:[...c]});this.name=t.name,this.inputs=t.inputs.map(o),this.outputs=t.outputs.
map(o),this.sizes=structuredClone(t.sizes),this.context=t.language?.context,this.device=e.device,this.#t=t,this.#e=e,this.#r=
t.language&&new z(e,t.language),this.#a=s,this.device.lost.then(({message:a})=>this.#s??=`the GPU device was lost: ${a}`)}async run(t,{
onDevice:e=!1}={}){if(this.#r)throw new TypeError("this is a language model: call generate");let s=this.#e,o=this.#t.outputs.
map(({name:h})=>h),a=e===!0?o:[e||[]].flat(),n=a.find(h=>!o.includes(h));if(n!==void 0)throw new TypeError(`the model ha\
s no output ${A(n)}; it has ${A(o)}`);let c=Y(this.#t,t??{}),i=h=>a.includes(o[h]);return this.#i(async()=>{let h=await s.
run("main",c),l=h.map((d,u)=>i(u)&&s.submit(p=>s.copy(p,d,T(this.device,b(d))))),f=await s.download(h.filter((d,u)=>!i(u)));
return Object.fromEntries(h.map(({dtype:d,shape:u},p)=>[o[p],{dtype:d,shape:u,dims:u,data:l[p]||f.shift()}]))})}generate(t,e={}){
if(!this.#r)throw new TypeError("this is no language model: call run");return this.#r.generate(t,e,s=>this.#i(s))}destroy(){
this.#s="the model was destroyed",this.#o();for(let t of this.#e.weights)t.destroy();this.#a&&this.device.destroy()}#o(){
this.#r?.release(),this.#e.release()}#i(t){let e=()=>{if(this.#s)throw new Error(this.#s)},s=this.#n.then(e).then(t).catch(
o=>{throw this.#o(),e(),o});return this.#n=s.catch(()=>{}),s}};export{_t as arrayTypeOf,Wt as load};
