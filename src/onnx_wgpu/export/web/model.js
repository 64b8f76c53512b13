// Runs an export of onnx-wgpu; see model.d.ts. Apache-2.0. Built from source 2ee708616c0c7d3c.
var Bt={float64:[Float64Array,64],float32:[Float32Array,32],float16:[Uint16Array,16],bfloat16:[Uint16Array,16],int64:[BigInt64Array,
64],int32:[Int32Array,32],int16:[Int16Array,16],int8:[Int8Array,8],uint64:[BigUint64Array,64],uint32:[Uint32Array,32],uint16:[
Uint16Array,16],int4:[Uint8Array,4],uint4:[Uint8Array,4],float4_e2m1fn:[Uint8Array,4],int2:[Uint8Array,2],uint2:[Uint8Array,
2]},$=s=>Bt[s]??[Uint8Array,8],U=(s,t)=>Math.ceil(s/t)*t,B=s=>s.reduce((t,e)=>t*e,1),b=({dtype:s,shape:t})=>Math.ceil(B(
t)*$(s)[1]/8),M=s=>U(s||1,32),S=s=>s instanceof GPUBuffer;function K(s,t){let[e]=$(s);return e.from(t,/int64/.test(s)?r=>BigInt(
r)-BigInt(r===2**63):Number)}function V(s){return Array.from(s,t=>{if(typeof t=="bigint"&&!Number.isSafeInteger(Number(t)))
throw new RangeError(`${t} is too large to decide a size; export with --fix`);return Number(t)})}var A=JSON.stringify;function X({inputs:s,sizes:t},e){let r=s.map(({name:a})=>a),o=Object.keys(e).find(a=>!r.includes(a));
if(o!==void 0)throw new TypeError(`the model has no input ${A(o)}; it has ${A(r)}`);let n=s.map(a=>Rt(a,e)),i=new Map,c=[
...n].sort((a,h)=>!a.shape-!h.shape);for(let a of c)a.shape??=kt(a,i),It(a,t,i),Lt(a);return n}function Rt({name:s,dtype:t,
shape:e},r){if(!Object.hasOwn(r,s))throw new TypeError(`no feed was given for ${A(s)}`);let o=r[s],n=`input ${A(s)}`,i=ArrayBuffer.
isView(o)||Array.isArray(o)||S(o)?o:o?.data,[c,a]=Array.isArray(i)?vt(n,t,i):[i],[h]=$(t),u=c?.[Symbol.toStringTag];if(u!==
h.name&&!S(c)&&!(t==="float16"&&u==="Float16Array"))throw new TypeError(`${n} is ${t}, so it needs a ${h.name}`);let m=o.
shape??o.dims??a;for(let[f,l]of[["dims",o.dims],["nesting",a]])if(l&&String(l)!==String(m))throw new RangeError(`${n} ha\
s the shape [${m}] but the ${f} [${l}]`);return{label:n,dtype:t,axes:e,data:c,shape:m&&Array.from(m,Number)}}function vt(s,t,e){
let r=t==="float16"?globalThis.Float16Array:/^(bool|float(32|64)|u?int(8|16|32|64))$/.test(t)&&$(t)[0];if(!r)throw new TypeError(
`${s} is ${t}, so it needs a ${$(t)[0].name}`);let o=[e.length];for(;Array.isArray(e[0]);){let{length:a}=e[0];if(!Array.
from(e).every(h=>Array.isArray(h)&&h.length===a))throw new RangeError(`${s} has rows of different lengths`);o.push(a),e=
e.flatMap(h=>Array.from(h))}let n=new r(e.length),i=t[0]==="f",c=/int64/.test(t);for(let a=0;a<e.length;a++){let h=t==="\
bool"&&typeof e[a]=="boolean"?+e[a]:e[a],u=typeof h=="bigint"||(i?typeof h=="number":Number.isSafeInteger(h));if(u&&(n[a]=
c?BigInt(h):Number(h)),!u||!i&&n[a]!=h||t==="bool"&&h>1)throw new RangeError(`${s} is ${t}, which cannot hold the ${typeof h}\
 ${h}`)}return[n,o.length>1?o:void 0]}function kt({label:s,dtype:t,axes:e,data:r},o){let n=e.map(a=>o.get(a)??a),i=n.filter(
a=>typeof a=="string");if(!i.length)return n;let c=r.length/B(n.filter(a=>a!==i[0]));if(i.length>1||$(t)[1]<8||!Number.isInteger(
c))throw new RangeError(`${s} is [${e}], and its data does not tell the sizes; feed { data, shape }`);return n.map(a=>a===
i[0]?c:a)}function It({label:s,axes:t,shape:e},r,o){let n=(i,c)=>typeof i=="string"?Number.isInteger(e[c]):i===e[c];if(e.
length!==t.length||!t.every(n))throw new RangeError(`${s} was exported with the shape [${t}], not [${e}]`);t.forEach((i,c)=>{
if(typeof i!="string")return;let a=e[c],[h,u,m=1]=r[i],f=o.get(i)??a;if(a<h||a>u||(a-h)%m){let l=m>1?` in steps of ${m}`:
"";throw new RangeError(`${s} has ${i} = ${a}, and was exported for ${h}..${u}${l}`)}if(a!==f)throw new RangeError(`${s}\
 has ${i} = ${a}, and another has ${f}`);o.set(i,a)})}function Lt(s){let{label:t,data:e,shape:r}=s,o=b(s),n=`${t} has th\
e shape [${r}], so it needs`;if(!S(e)){if(e.byteLength===o)return;throw new RangeError(`${n} ${o/e.BYTES_PER_ELEMENT} va\
lues, not ${e.length}`)}if(e.size<U(o,4))throw new RangeError(`${n} ${U(o,4)} bytes, not ${e.size}`);if(!(e.usage&GPUBufferUsage.
COPY_SRC))throw new TypeError(`${t} needs the usage COPY_SRC`)}var Q=(s,t)=>t?Math.floor(s/t):0,Ft={"+":(s,t)=>s+t,"-":(s,t)=>s-t,"*":(s,t)=>s*t,"/":(s,t)=>s/t,"//":Q,"%":(s,t)=>t?s-t*
Q(s,t):0,"<":(s,t)=>+(s<t),"==":(s,t)=>+(s===t),min:Math.min,max:Math.max,pow:Math.pow,sqrt:Math.sqrt,floor:Math.floor,ceil:Math.
ceil,float32:Math.fround,round:s=>Math.abs(s%1)===.5?2*Math.round(s/2):Math.round(s),float32_bits:s=>new Uint32Array(Float32Array.
of(s).buffer)[0],integer:s=>Math.abs(s)<2**63?Math.trunc(s):0};function R(s,t){let e=new Float64Array(s.length);for(let r=0;r<
e.length;r++){let o=s[r],n=o[0],i=o[1];e[r]=n==="number"?i:n==="symbol"?t[i]:Ft[n](e[i],e[o[2]])}return e}var Z=(s,t)=>s.
every(([e,r,o])=>t[e]>=(r??-1/0)&&t[e]<=(o??1/0)),tt=s=>new RangeError(`${s} was not exported for these sizes or values`);
function j(s,t){let e=s.find(({when:r})=>Z(r.guards,R(r.formulas,t)));if(!e)throw tt("the model");if(e.refusal)throw new RangeError(
`the model fails on such feeds, as in: ${e.refusal}`);return e}function q({choices:s,steps:t},e){let r=s.map(n=>n.find(({
guards:i})=>Z(i,e))),o=t.find(({choice:n})=>!r[n]);if(o)throw tt(o.node);return r}var W=s=>s.flatMap(({dispatches:t})=>t.
map(({shader:e})=>e));function et({programs:s,stages:t},e,r){let o=[],n=[...r];try{for(let i=n.flat(),c=s[e];c;){let a=j(
c.map(u=>t[u]),i),h=R(a.formulas,i);o.push(...W(q(a,h))),n.push(...a.results.map(({shape:u})=>u.map(m=>h[m])));for(let u of a.
reads??[])i=i.concat(Array(B(n[u])).fill(0));c=a.following}}catch{}return o}var st=(s,[t,...e],r)=>`${s}: ${t.replaceAll(
"{}",()=>r[e.shift()])}`;var Nt=-2,zt=-1,rt=256,Y=1<<20;function P(s,t,e=GPUBufferUsage.STORAGE|GPUBufferUsage.COPY_SRC){let r=M(t),o=s.limits.maxBufferSize;
if(r>o)throw new RangeError(`a tensor takes ${r} bytes, and this device allows ${o}`);return s.createBuffer({size:r,usage:e|
GPUBufferUsage.COPY_DST})}function Ct(s,t,e){let r=s.beginComputePass(e);for(let[o,n,i,c,a]of t)r.setPipeline(o),r.setBindGroup(
0,n,i),r.dispatchWorkgroups(c,a);r.end()}var v=class{weights=[];commands=[];#t;#e=rt;#s=new Map;#a=new Map;#n=[];#r=[];constructor(t,e,r){
this.#t=t,this.pipelines=r,this.device=e;for(let{dispatches:o}of t.stages.flatMap(({choices:n=[]})=>n.flat()))for(let{parameters:n}of o)
this.#e=Math.max(this.#e,U(4*n.length+8,rt))}async run(t,e,r=t){let o=[...e],n=e.flatMap(({shape:c})=>c),i=this.#t.programs[t];
for(let c=0;;c++){let a=j(i.map(d=>this.#t.stages[d]),n),h=R(a.formulas,n),u=q(a,h),m=W(u).filter(d=>!this.pipelines.ready[d]);
m.length&&await this.pipelines.compile(m);let f=this.submit(d=>this.#i(d,a,h,u,o,`${r} ${c}`));if(!a.reads)return f;o.push(
...f);let l=a.reads.map(d=>o[d]),p=l.some(({data:d})=>S(d))?await this.download(l,"read"):l.map(({data:d})=>d);n=n.concat(
p.flatMap(V)),i=a.following}}submit(t){let{device:e}=this;e.pushErrorScope("out-of-memory"),e.pushErrorScope("validation");
try{let r=e.createCommandEncoder(),o=t(r);return e.queue.submit([r.finish()]),o}finally{this.#n.unshift(e.popErrorScope(),
e.popErrorScope())}}async download(t,e="output"){let r=this.#r.splice(0),o=this.#t.failures,n=r.length||o?[{dtype:"uint3\
2",shape:[],data:this.#o("status",4)}]:[],i=[...t,...n],c=this.submit(l=>{let g=i.map((p,d)=>S(p.data)&&this.copy(l,p,this.#o(
`${e} ${d}`,b(p),GPUBufferUsage.MAP_READ)));for(let{data:p}of n)l.clearBuffer(p);return g}),a=Promise.all(this.#n.splice(
0)),h=await Promise.allSettled(i.map(async(l,g)=>{let p=c[g],d=b(l),[w]=$(l.dtype);if(!p)return new w(l.data.slice().buffer);
await p.mapAsync(GPUMapMode.READ,0,M(d));let E=new w(p.getMappedRange(0,M(d)).slice(0,d));return p.unmap(),E})),u=(await a).
findLast(Boolean)??h.find(({reason:l})=>l)?.reason;if(u)throw new Error(`WebGPU failed: ${u.message}`);let m=h.map(({value:l})=>l),
[f]=n.length?m.pop():[];if(f)throw new RangeError(o?.[f]??st(...r[f-1]));return m}copy(t,e,r){let{data:o}=e,n=U(b(e),4);
if(S(o))t.copyBufferToBuffer(o,0,r,0,n);else{let i=new Uint8Array(o.buffer,o.byteOffset,o.byteLength),c=i.length<n?new Uint8Array(
n):i;c!==i&&c.set(i),this.device.queue.writeBuffer(r,0,c)}return r}release(){for(let t of this.#s.values())t.destroy();this.#s.
clear(),this.#a.clear(),this.#r=[],this.#n=[]}destroy(t){this.release();for(let e of this.weights)e?.destroy();t&&this.device.
destroy()}#o(t,e,r){let o=this.#s.get(t);if(o?.size>=M(e))return o;let n=Math.min(2*(o?.size??0),this.#t.bufferBytes),i=P(
this.device,Math.max(e,n),r);return o?.destroy(),this.#s.set(t,i),i}#i(t,e,r,o,n,i){let c=f=>f.map(l=>r[l]),a=({dtype:f,
table:l})=>K(f,c(l)),h=(f,l)=>{let{data:g}=f,p=b(f);return g.usage&GPUBufferUsage.STORAGE&&g.size>=M(p)&&!(g.size%4)?g:this.
copy(t,f,this.#o(l,p))},u=0,m=e.buffers.map((f,l)=>{let g=f.scratch?`scratch ${u++}`:`${i} ${l}`;if("weight"in f)return this.
weights[f.weight];if("register"in f)return h(n[f.register],g);if(f.table)return h({dtype:f.dtype,shape:[f.table.length],
data:a(f)},g);let p=Math.max(...c(f.result??f.scratch)),d=this.#t.bufferBytes;if(p>d)throw new RangeError(`at these size\
s a tensor takes ${p} bytes, and the limit is ${d}`);return this.#o(g,Math.max(p,f.scratch?Y:0))});return this.commands=
this.#c(e,r,o,m),this.commands.length&&Ct(t,this.commands),e.results.map(f=>{let{dtype:l,register:g,buffer:p,bytes:d}=f,
w=n[g]?.data??m[p]??(d?new($(l))[0](Uint8Array.from(d).buffer):a(f));return{dtype:l,shape:c(f.shape),data:w}})}#c(t,e,r,o){
let n=[],i=this.#e,c=[];for(let{scratch:g}of r)g.forEach((p,d)=>c[d]=this.#o(`spare ${d}`,Math.max(e[p],Y)));let a=({times:g})=>g===
void 0?1:e[g],h=0,u=0;for(let{choice:g}of t.steps)for(let p of r[g].dispatches)h+=a(p);if(!h)return n;let m=t.windowBytes??
this.#t.windowBytes,f=new Uint32Array(h*i/4),l=this.#o("parameters",Math.max(f.byteLength,Y),GPUBufferUsage.UNIFORM);for(let g of t.
steps){let p=([d])=>d===zt?this.#o("status",4):d===Nt?this.#o("mailbox",this.#t.mailboxBytes):o[g.buffers[d]]??c[d-g.buffers.
length];for(let d of r[g.choice].dispatches){let{shader:w,bindings:E,parameters:x,grid:T,times:O,failure:y}=d,G=this.#h(
g,d,[l,...E.map(p)],m),Ut=y?this.#r.push([g.node,y,e]):0;for(let _=0;_<a(d);_++,u+=i){let D=u/4;O!==void 0&&(f[D++]=_);for(let Mt of x)
f[D++]=e[Mt];f[D]=Ut,n.push([this.pipelines.ready[w],G,[u],e[T[0]],e[T[1]]])}}}return this.device.queue.writeBuffer(l,0,
f),n}#h(t,e,r,o){this.#a.has(t)||this.#a.set(t,new Map);let n=this.#a.get(t),i=n.get(e);if(i?.buffers.every((h,u)=>h===r[u]))
return i.group;let c=r.map((h,u)=>{let m=u&&e.bindings[u-1][1],f=u?Math.min(o,h.size-m):this.#e;return{binding:u,resource:{
buffer:h,offset:m,size:f}}}),a=this.device.createBindGroup({layout:this.pipelines.ready[e.shader].getBindGroupLayout(0),
entries:c});return n.set(e,{buffers:r,group:a}),a}};var k=s=>Number.isSafeInteger(s)&&s>=0,ot={maxTokens:[k,"a whole number"],temperature:[s=>s>=0&&s<=1e6,"0 or more"],topK:[
k,"a whole number"],topP:[s=>s>0&&s<=1,"above 0 and at most 1"],repetitionPenalty:[s=>s>=1e-6&&s<=1e6,"above 0"],seed:[k,
"a whole number"]},Gt=1e-6,_t=40,H=1,Dt=2,nt=s=>Array.from(s??[],t=>typeof t=="bigint"?Number(t):t),at=(s,t)=>({dtype:"i\
nt32",shape:s,data:Int32Array.from(t)});function it({logits:s,few:t},{temperature:e,topK:r,topP:o}){let n=r||s;return e<
Gt||n===1?"best":n<=t?"few":n<s||o<1?"many":"any"}function ct(s){let{caches:t,states:e=[],firstCapacity:r,pieceTokens:o,
logits:n}=s,i=[...t.map(({heads:a,size:h})=>[1,a,r,h]),...e.map(({shape:a})=>a)];return[...[Math.min(_t,o),1].map(a=>[s.
switch?"short":"step",[[1,a],[],...i]]),[it(s,s.defaults),[[1,n],[4],[n],[]]]]}var I=class{#t;#e;#s=[];#a=0;#n=[];#r;#o=[];#i;#c;constructor(t,e){
this.#t=t,this.#e=e}generate(t,{stop:e,signal:r,...o},n){let{context:i,vocabulary:c,defaults:a,samples:h,ends:u}=this.#e,
m=nt(t);if(typeof t=="string"||!m.length)throw new TypeError("the prompt must be a list of ids, and not empty");let f=m.
findIndex(p=>!k(p)||p>=c);if(f>=0)throw new RangeError(`the id ${m[f]} is not among ${c}`);if(m.length>=i)throw new RangeError(
`the prompt has ${m.length} tokens, which leaves no room in a context of ${i}`);let l={maxTokens:i,...a,seed:Math.floor(
Math.random()*2**53)};!h&&(o.topK??o.topP)!==void 0&&(l.temperature=1);for(let[p,d]of Object.entries(o)){if(!Object.hasOwn(
ot,p))throw new TypeError(`generate has no option ${A(p)}`);let[w,E]=ot[p];if(d!==void 0){if(typeof d!="number"||!w(d))throw new RangeError(
`${p} must be ${E}, not ${d}`);l[p]=d}}let g=[...u,...nt(typeof e=="object"?e:[e??-1])];if(!g.every(Number.isInteger))throw new TypeError(
"stop takes ids");return this.#h(m,l,g,r,n)}release(){for(let{data:t}of[...this.#s.splice(0),...this.#n.splice(0),...this.#r?.
states??[]])t.destroy();this.#r=void 0,this.#a=0,this.#o=[]}async*#h(t,e,r,o,n){let{logits:i,context:c}=this.#e,{temperature:a,
topK:h,topP:u,repetitionPenalty:m}=e,f=h||i,l=Math.min(c,t.length+e.maxTokens),g=it(this.#e,e),p=Float32Array.of(m,a,u<1?
u:2,f),d=new Uint8Array(i),w=BigUint64Array.of(BigInt(e.seed)*0x9e3779b97f4a7c15n),E=[{dtype:"float32",shape:[4],data:p},
{dtype:"uint8",shape:[i],data:d},{dtype:"uint64",shape:[],data:w}];for(let x of t)d[x]=H;for(let x=t.length;t.length<l;w[0]++){
let T=this.#p(t.length,t.length-x);for(let y of T)d[y]|=Dt;let O=await n(()=>this.#d(t,g,E,t.length+1<l,o));for(let y of T)
d[y]&=H;if(o?.throwIfAborted(),r.includes(O))return;t.push(O),d[O]=H,yield O}}#p(t,e){let{suppressed:r=[],suppressedFirst:o=[],
minLength:n=0,minTokens:i,ends:c}=this.#e,a=i?e<i:t<n;return r.concat(e?[]:o,a?c:[])}#u(t){let e=this.#e.switch;return e?
t>e?"long":"short":"step"}async#d(t,e,r,o,n){let i=this.#t;if(await this.#m(t,n),n?.aborted)return;let[c]=await i.run(e,
[this.#i,...r]),a=o&&t.length<this.#a&&this.#u(t.length+1)===this.#c,[[[h]]]=await Promise.all([i.download([c]),a&&this.#l(
c)]);return a&&this.#o.push(h),h}async#m(t,e){let r=this.#o,{pieceTokens:o}=this.#e,n=this.#u(t.length);n!==this.#c&&(r.
length=0),this.#c=n;let i=0;for(;i<t.length&&r[i]===t[i];)i++;if(e?.aborted||i===t.length&&i===r.length)return;let c=i===
r.length&&i===t.length-1;for(this.#g(Math.min(i,t.length-1)),t.length>this.#a&&this.#w(t.length);r.length<t.length&&!e?.
aborted;){let a=t.slice(r.length,r.length+o);await this.#l(at([1,a.length],a)),r.push(...a),r.length<t.length&&await this.#t.
device.queue.onSubmittedWorkDone()}!c&&this.#r&&(this.#f(this.#n,this.#r.states),this.#r.length=r.length)}#g(t){let{states:e}=this.#e,
r=this.#o,o=this.#t;if(e&&!this.#r){let n=()=>e.map(i=>({...i,data:P(o.device,b(i))}));this.#n=n(),this.#r={length:0,states:n()}}
e&&(t<r.length||!t)&&(t=this.#r.length=this.#r.length<=t?this.#r.length:0,t?this.#f(this.#r.states,this.#n):o.submit(n=>this.#n.
forEach(({data:i})=>n.clearBuffer(i)))),r.length=t}#f(t,e){this.#t.submit(r=>e.forEach(({data:o},n)=>this.#t.copy(r,t[n],
o)))}async#l(t){let e=[t,at([],[this.#o.length]),...this.#s,...this.#n],[r,...o]=await this.#t.run(this.#c,e);this.#i=r,
this.#n.length&&this.#f(o,this.#n)}#w(t){let{caches:e,firstCapacity:r,context:o}=this.#e,n=this.#t,i=Math.min(Math.max(2**
Math.ceil(Math.log2(t)),r),o),c=this.#s;this.#s=n.submit(a=>e.map(({dtype:h,heads:u,size:m},f)=>{let l=[1,u,i,m],g=b({dtype:h,
shape:l}),p=P(n.device,g),d=c[f]&&b(c[f])/u;for(let w=0;d&&w<u;w++)a.copyBufferToBuffer(c[f].data,w*d,p,w*g/u,d);return{
dtype:h,shape:l,data:p}}));for(let{data:a}of c)a.destroy();this.#a=i}};var L="onnx-wgpu",ut=({file:s})=>new URL(`/${L}/${s}`,globalThis.origin).href,ht=s=>new URL(s).pathname.startsWith(`/${L}\
/`)&&/-[\da-f]{16}\.\w+$/.test(s),ft=s=>new URL(".",s).href;async function lt(){try{return await caches.open(L)}catch{return null}}
async function jt(s){let t=await fetch(s,{method:"HEAD",cache:"no-store"}).catch(()=>null);return t?.status===404||t?.ok&&
/html/.test(t.headers.get("content-type"))}async function pt(s,{origin:t,pathname:e},r){let o=t+e;if(r===await(await s.match(
o))?.text())return;await s.put(o,new Response(r));let n=(await s.keys()).map(({url:c})=>c),i="";for(let c of n.filter(a=>!ht(
a)))c!==o&&ft(c)===ft(o)&&await jt(c)?await s.delete(c):i+=await(await s.match(c))?.text();for(let c of n.filter(ht))i.includes(
c.split("/").pop())||await s.delete(c)}async function dt(s,{origin:t,pathname:e}){return(await s?.match(t+e))?.text()}var mt=({
origin:s,pathname:t})=>caches.delete(`${L} ${s}${t}`);async function z(s,t){let e=await fetch(s,t).catch(n=>{throw t.signal?.throwIfAborted(),new Error(`could not fetch ${s} \
(${n.message}); it must be served over HTTP`)}),{ok:r,status:o}=e;if(!r)throw Object.assign(new Error(`could not fetch ${s}\
: HTTP ${o}`),{status:o});return e}async function qt(s){let t=new Uint8Array(await crypto.subtle.digest("SHA-256",s));return Array.
from(t,e=>e.toString(16).padStart(2,"0")).join("")}var gt=async({bytes:s,sha256:t},e)=>t?t===await qt(e):e.length>=s,F=class{#t={
loaded:0,total:1/0,downloaded:0};#e;#s;constructor(t,e){this.#e=t,this.#s=e}expect(t){this.#t.total=this.#t.loaded+t,this.
add(0)}add(t,e){let r=this.#t;this.#s.throwIfAborted(),r.loaded=Math.min(r.loaded+t,r.total),e&&(r.downloaded+=t),r.total<
1/0&&this.#e?.({...r})}},N=class{#t;#e;#s;constructor(t,e,r){this.#t=t,this.#e=e,this.#s=r}async read(t,e){let r=t.sha256&&
this.#t,o=r&&ut(t),n=h=>r?.put(o,new Response(h)).catch(()=>{});for(let h of r?[r,caches]:[]){let u=await h.match(o).then(
async m=>new Uint8Array(await m.arrayBuffer())).catch(()=>null);if(u&&await gt(t,u))return this.#e.add(u.length),h!==r&&
await n(u),u}let i=e(t.file),c=await z(i,{signal:this.#s,cache:r?"no-store":"no-cache"}),a=await this.#a(c);if(!await gt(
t,a))throw new Error(a.length<t.bytes?`${i} is cut short: it has ${a.length} of ${t.bytes} bytes`:`${i} has changed sinc\
e the export: it is stale, damaged, or has other line ends`);return await n(a),a}async#a(t){let e=t.body.getReader(),r=[];
for(let n;n=(await e.read().catch(()=>({}))).value;)r.push(n),this.#e.add(n.length,!0);this.#s.throwIfAborted();let o=new Uint8Array(
r.reduce((n,{length:i})=>n+i,0));return r.reduce((n,i)=>(o.set(i,n),n+i.length),0),o}};function wt(s){let t=[],e=[],r=a=>a.map(h=>t.push(["number",h])-1),o=s.buffers.map(({bytes:a,weights:h},u)=>{let m=s.inputs.
findIndex(({buffer:f})=>f===u);return m>=0?{register:m}:h?{weight:e.push(a)-1}:{result:r([a])}}),n=s.dispatches.map(({shader:a,
bindings:h,parameters:u,grid:m})=>[{guards:[],scratch:[],dispatches:[{shader:a,bindings:h.map(([f,l],g)=>[f===s.status?-1:
g,l]),parameters:r(u),grid:r(m)}]}]),i=s.dispatches.map(({bindings:a},h)=>({choice:h,buffers:a.map(([u])=>u)})),c=s.outputs.
map(a=>({...a,shape:r(a.shape)}));return{...s,sizes:{},bufferBytes:2**28,weights:e,weightFiles:[{file:"weights.bin",bytes:e.
reduce((a,h)=>a+h,0)}],programs:{main:[0]},stages:[{when:{formulas:[],guards:[]},formulas:t,buffers:o,choices:n,steps:i,
results:c}]}}function Wt(s,t,e,r){let n=["uniform",...e.map(a=>a?"storage":"read-only-storage")].map((a,h)=>({binding:h,visibility:GPUShaderStage.
COMPUTE,buffer:{type:a,hasDynamicOffset:!h}})),i=s.createPipelineLayout({bindGroupLayouts:[s.createBindGroupLayout({entries:n})]}),
c=s.createShaderModule({code:t,label:r});return s.createComputePipelineAsync({layout:i,compute:{module:c}}).catch(async a=>{
let[h]=(await c.getCompilationInfo()).messages;throw new Error(`shader ${r} did not compile: ${h?`line ${h.lineNum}: ${h.
message}`:a.message}`)})}var C=class{ready=[];#t=[];#e;#s;constructor(t,e){this.#e=t,this.#s=e}compile(t){return Promise.
all(t.map(e=>{let{code:r,writable:o,name:n}=this.#s[e];return this.#t[e]??=Wt(this.#e,r,o,n).then(i=>this.ready[e]=i)}))}async compileAnother(){
let t=this.#s.findIndex((e,r)=>!this.#t[r]);return t>=0&&await this.compile([t]).catch(()=>{}),t>=0}};var Yt="packed_4x8_integer_dot_product";async function yt(){let s=await globalThis.navigator?.gpu?.requestAdapter({powerPreference:"\
high-performance"});if(!s)throw new Error("WebGPU is not available: it needs a recent browser, and HTTPS or localhost");
return s}var bt=s=>s.info??s.adapterInfo??{},Ht=s=>!!(bt(s).isFallbackAdapter??s.isFallbackAdapter);function Jt(s,t){let{
gpu:e,platform:r}=globalThis.navigator??{},{vendor:o}=bt(s);return t==="software"?Ht(s):t===Yt&&(o==="apple"||/^Mac/.test(
r))?!1:s.features.has(t)||e?.wgslLanguageFeatures?.has(t)}function $t(s,t){let e=s.targets??[s],r=({features:n})=>n.filter(
i=>!Jt(t,i)),o=e.find(n=>!r(n).length&&!(n.workgroupBytes>t.limits.maxComputeWorkgroupStorageSize));if(o)return o;throw new Error(
`this GPU lacks the WebGPU feature ${r(e.at(-1)).join(", ")}, which this export needs`)}function At({windowBytes:s},{limits:{
maxStorageBufferBindingSize:t}}){if(s>t)throw new RangeError(`the largest weight needs a maxStorageBufferBindingSize of ${s}\
, and this GPU has ${t}`)}function Et(s,t){let{maxBufferSize:e,maxStorageBufferBindingSize:r,maxComputeWorkgroupStorageSize:o}=s.
limits;return s.requestDevice({requiredFeatures:t.filter(n=>s.features.has(n)),requiredLimits:{maxBufferSize:e,maxStorageBufferBindingSize:r,
maxComputeWorkgroupStorageSize:o}})}var xt=3,Kt=3,Ot=1e6,St=s=>new TextDecoder().decode(s);async function Tt(s,t){let e=new AbortController,r=AbortSignal.any(
[e.signal,t.signal??e.signal]),o=p=>s===void 0?ownAddress(p):void 0,n=o("plan.json")??Pt(s),i=n.pathname.endsWith("/")?new URL(
"plan.json",n):n,c=p=>o(p)??new URL(p,i),a=t.weights?p=>new URL(p,Pt(t.weights)):c,h=t.cache===!1?null:await lt(),u=await Vt(
i,h,r),m=t.device??await yt(),f=$t(u,m);At(u,m);let l=t.device??await Et(m,f.features),g;try{let p=new F(t.onProgress,r),
d=new N(h,p,r),w={...u,...f,...await Xt(u,f,d,c,r)};g=new v(w,l,new C(l,w.shaders));let E=new Set(Qt(w,t.sizes).flatMap(
y=>et(w,...y))),x=Zt(w,g);p.expect(x.reduce((y,{bytes:G})=>y+G,E.size*Ot));let T=Array.from(E,y=>g.pipelines.compile([y]).
then(()=>p.add(Ot))),O=Promise.all([...T,te(x,g,y=>d.read(y,a))]);return await Promise.race([O,new Promise(y=>r.addEventListener(
"abort",y))]),r.throwIfAborted(),await g.download([]),h&&await mt(i).catch(()=>{}),{plan:w,runner:g}}catch(p){throw e.abort(
p),g?.destroy(),t.device||l.destroy(),p}}function Pt(s){let t=new URL(s,globalThis.document?.baseURI??import.meta.url);return/(\/|\.json)$/.
test(t.pathname)||(t.pathname+="/"),t}async function Vt(s,t,e){let r=await z(s,{signal:e,cache:"no-store"}).then(n=>n.text()).
catch(async n=>(e.throwIfAborted(),!n.status&&await dt(t,s)||Promise.reject(n))),o;try{o=JSON.parse(r)}catch{throw new Error(
`${s} is not valid JSON`)}if(o?.format===1)return wt(o);if(o?.format!==2&&o?.format!==xt)throw new Error(`${s} has forma\
t ${o?.format}, and this module reads formats up to ${xt}`);return t&&await pt(t,s,r).catch(()=>{}),o}async function Xt(s,{
programFile:t,shaderFile:e},r,o,n){let[i,c]=await Promise.all([t,e].map(f=>f&&r.read(f,o))),{programs:a,stages:h,shaders:u}=i?
JSON.parse(St(i)):s,m=async({file:f,name:l=f,start:g,end:p,writable:d})=>({name:l,writable:d,code:c?St(c.subarray(g,p)):
await(await z(o(f),{signal:n})).text()});return{programs:a,stages:h,shaders:await Promise.all(u.map(m))}}function Qt({language:s,
inputs:t,sizes:e,firstSizes:r},o={}){let n=Object.keys(o).find(a=>!Object.hasOwn(e,a));if(n!==void 0)throw new TypeError(
`the model has no axis ${A(n)}; it has ${A(Object.keys(e))}`);if(s)return ct(s);let i={...r,...o},c=a=>typeof a!="string"?
a:Object.hasOwn(i,a)?i[a]:e[a][0];return[["main",t.map(({shape:a})=>a.map(c))]]}function Zt({weights:s,weightFiles:t,stages:e},r){
let o=new Set(e.flatMap(({buffers:i=[]})=>i.map(({weight:c})=>c)));r.submit(()=>s.forEach((i,c)=>r.weights.push(o.has(c)?
P(r.device,i):null)));let n=0;return t.map(i=>{let c=-n;n+=i.bytes;let a=[];return s.forEach((h,u)=>{let m=Math.max(c,0),
f=Math.min(c+h,i.bytes);m<f&&o.has(u)&&a.push([r.weights[u],m-c,m,f-m]),c+=h}),{...i,parts:a}}).filter(({parts:i})=>i.length)}
function te(s,t,e){let{queue:r}=t.device,o=s.values();return Promise.all(Array.from({length:Kt},async()=>{for(let n of o){
let i=await e(n);t.submit(()=>n.parts.forEach(([c,a,h,u])=>r.writeBuffer(c,a,i,h,u))),await r.onSubmittedWorkDone()}}))}var ee=250,Le=s=>$(s)[0];async function Fe(s,t={}){let{plan:e,runner:r}=await Tt(s,t);return new J(e,r,!t.device)}var J=class{#t;#e;#s;#a;#n=Promise.
resolve();#r;#o=0;#i;constructor(t,e,r){let o=({name:n,dtype:i,shape:c})=>({name:n,dtype:i,shape:[...c]});this.name=t.name,
this.inputs=t.inputs.map(o),this.outputs=t.outputs.map(o),this.sizes=structuredClone(t.sizes),this.features=[...t.features],
this.context=t.language?.context,this.device=e.device,this.#t=t,this.#e=e,this.#s=t.language&&new I(e,t.language),this.#a=
r,this.device.lost.then(({message:n})=>this.#r??=`the GPU device was lost: ${n}`),this.#c()}async run(t,{onDevice:e=!1}={}){
if(this.#s)throw new TypeError("this is a language model: call generate");let r=this.#e,o=this.#t.outputs.map(({name:h})=>h),
n=e===!0?o:[e||[]].flat(),i=n.find(h=>!o.includes(h));if(i!==void 0)throw new TypeError(`the model has no output ${A(i)}\
; it has ${A(o)}`);let c=X(this.#t,t??{}),a=h=>n.includes(o[h]);return this.#h(async()=>{let h=await r.run("main",c),u=h.
map((f,l)=>a(l)&&r.submit(g=>r.copy(g,f,P(this.device,b(f))))),m=await r.download(h.filter((f,l)=>!a(l)));return Object.
fromEntries(h.map(({dtype:f,shape:l},g)=>[o[g],{dtype:f,shape:l,dims:l,data:u[g]||m.shift()}]))})}generate(t,e={}){if(!this.#s)
throw new TypeError("this is no language model: call run");return this.#s.generate(t,e,r=>this.#h(r))}destroy(){this.#r=
"the model was destroyed",clearTimeout(this.#i),this.#s?.release(),this.#e.destroy(this.#a)}#c(){clearTimeout(this.#i);let t=this.#i=
setTimeout(async()=>{for(;t===this.#i&&!this.#o&&!this.#r&&await this.#e.pipelines.compileAnother(););},ee)}#h(t){let e=()=>{
if(this.#r)throw new Error(this.#r)};this.#o++;let r=this.#n.then(e).then(t).then(o=>(e(),o)).catch(o=>{throw this.#s?.release(),
this.#e.release(),e(),o});return this.#n=r.catch(()=>{}).then(()=>--this.#o||this.#c()),r}};export{Le as arrayTypeOf,Fe as load};
// A bundler moves the export's files, and rewrites these. Vite would make a small file a `data:` address.
function ownAddress(file) {
  const [, kind, hash] = /^(\w+)-(\w+)\./.exec(file) ?? [], address =
    file === "plan.json" ? new URL("./plan.json?no-inline", import.meta.url) :
    kind === "programs" ? new URL(`./programs-${hash}.json?no-inline`, import.meta.url) :
    kind === "shaders" ? new URL(`./shaders-${hash}.wgsl?no-inline`, import.meta.url) :
    kind === "weights" ? new URL(`./weights-${hash}.bin?no-inline`, import.meta.url) : undefined;
  address?.searchParams.delete("no-inline");
  // Vite gives this for a file that was missing from the build, whose error should name it.
  return address?.pathname.endsWith("/undefined") ? undefined : address;
}
