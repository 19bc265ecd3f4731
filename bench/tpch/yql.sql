-- The 22 TPC-H queries in YQL, which has no correlated subqueries and joins in the order written.

-- 1
select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), sum(l_extendedprice * (1 - l_discount)),
    sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)), avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
from lineitem where l_shipdate <= '1998-09-02'
group by l_returnflag, l_linestatus order by l_returnflag, l_linestatus;

-- 2
$offers = select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment, ps_supplycost,
        min(ps_supplycost) over (partition by p_partkey) as least
    from part as p
    join partsupp as ps on p.p_partkey = ps.ps_partkey
    join supplier as s on s.s_suppkey = ps.ps_suppkey
    join nation as n on s.s_nationkey = n.n_nationkey
    join region as r on n.n_regionkey = r.r_regionkey
    where p_size = 15 and p_type like '%BRASS' and r_name = 'EUROPE';
select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment from $offers
where ps_supplycost = least order by s_acctbal desc, n_name, s_name, p_partkey limit 100;

-- 3
select l_orderkey, sum(l_extendedprice * (1 - l_discount)) as revenue, o_orderdate, o_shippriority
from customer as c
join orders as o on c.c_custkey = o.o_custkey
join lineitem as l on l.l_orderkey = o.o_orderkey
where c_mktsegment = 'BUILDING' and o_orderdate < '1995-03-15' and l_shipdate > '1995-03-15'
group by l_orderkey, o_orderdate, o_shippriority order by revenue desc, o_orderdate limit 10;

-- 4
select o_orderpriority, count(*) from orders
where o_orderdate >= '1993-07-01' and o_orderdate < '1993-10-01'
    and o_orderkey in (select l_orderkey from lineitem where l_commitdate < l_receiptdate)
group by o_orderpriority order by o_orderpriority;

-- 5
select n_name, sum(l_extendedprice * (1 - l_discount)) as revenue
from region as r
join nation as n on n.n_regionkey = r.r_regionkey
join customer as c on c.c_nationkey = n.n_nationkey
join orders as o on c.c_custkey = o.o_custkey
join lineitem as l on l.l_orderkey = o.o_orderkey
join supplier as s on l.l_suppkey = s.s_suppkey and c.c_nationkey = s.s_nationkey
where r_name = 'ASIA' and o_orderdate >= '1994-01-01' and o_orderdate < '1995-01-01'
group by n_name order by revenue desc;

-- 6
select sum(l_extendedprice * l_discount) from lineitem
where l_shipdate >= '1994-01-01' and l_shipdate < '1995-01-01' and l_discount between 0.05 and 0.07 and l_quantity < 24;

-- 7
$nations = select n_nationkey, n_name from nation where n_name in ('FRANCE', 'GERMANY');
$sellers = select s_suppkey, n_name as seller from $nations as n join supplier as s on s.s_nationkey = n.n_nationkey;
$orders = select o_orderkey, n_name as buyer from $nations as n
    join customer as c on c.c_nationkey = n.n_nationkey
    join orders as o on c.c_custkey = o.o_custkey;
select seller, buyer, year, sum(l_extendedprice * (1 - l_discount))
from $sellers as s
join lineitem as l on s.s_suppkey = l.l_suppkey
join $orders as o on o.o_orderkey = l.l_orderkey
where seller != buyer and l_shipdate between '1995-01-01' and '1996-12-31'
group by seller, buyer, DateTime::GetYear(l_shipdate) as year order by seller, buyer, year;

-- 8
select year,
    sum(if(seller.n_name = 'BRAZIL', l_extendedprice * (1 - l_discount), 0)) / sum(l_extendedprice * (1 - l_discount))
from part as p
join lineitem as l on p.p_partkey = l.l_partkey
join orders as o on l.l_orderkey = o.o_orderkey
join customer as c on o.o_custkey = c.c_custkey
join nation as buyer on c.c_nationkey = buyer.n_nationkey
join region as r on buyer.n_regionkey = r.r_regionkey
join supplier as s on s.s_suppkey = l.l_suppkey
join nation as seller on s.s_nationkey = seller.n_nationkey
where r_name = 'AMERICA' and o_orderdate between '1995-01-01' and '1996-12-31' and p_type = 'ECONOMY ANODIZED STEEL'
group by DateTime::GetYear(o_orderdate) as year order by year;

-- 9
select n_name, year, sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity)
from part as p
join partsupp as ps on ps.ps_partkey = p.p_partkey
join supplier as s on s.s_suppkey = ps.ps_suppkey
join nation as n on s.s_nationkey = n.n_nationkey
join lineitem as l on ps.ps_partkey = l.l_partkey and ps.ps_suppkey = l.l_suppkey
join orders as o on o.o_orderkey = l.l_orderkey
where p_name like '%green%'
group by n_name, DateTime::GetYear(o_orderdate) as year order by n_name, year desc;

-- 10
$lost = select o_custkey, sum(l_extendedprice * (1 - l_discount)) as revenue
    from orders as o join lineitem as l on l.l_orderkey = o.o_orderkey
    where o_orderdate >= '1993-10-01' and o_orderdate < '1994-01-01' and l_returnflag = 'R' group by o_custkey;
select c_custkey, c_name, revenue, c_acctbal, n_name, c_address, c_phone, c_comment
from $lost as lost
join customer as c on c.c_custkey = lost.o_custkey
join nation as n on c.c_nationkey = n.n_nationkey
order by revenue desc limit 20;

-- 11
$stock = select ps_partkey, ps_supplycost * ps_availqty as worth from nation as n
    join supplier as s on s.s_nationkey = n.n_nationkey
    join partsupp as ps on ps.ps_suppkey = s.s_suppkey
    where n_name = 'GERMANY';
$least = select sum(worth) * 0.0001 from $stock;
select ps_partkey, sum(worth) as total from $stock group by ps_partkey
having sum(worth) > $least order by total desc, ps_partkey;

-- 12
select l_shipmode, count_if(o_orderpriority in ('1-URGENT', '2-HIGH')),
    count_if(o_orderpriority not in ('1-URGENT', '2-HIGH'))
from lineitem as l join orders as o on o.o_orderkey = l.l_orderkey
where l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
    and l_receiptdate >= '1994-01-01' and l_receiptdate < '1995-01-01'
group by l_shipmode order by l_shipmode;

-- 13
$counts = select o_custkey, count(*) as n from orders where o_comment not like '%special%requests%' group by o_custkey;
select placed, count(*) as customers from customer as c left join $counts as o on c.c_custkey = o.o_custkey
group by n ?? 0 as placed order by customers desc, placed desc;

-- 14
select 100 * sum(if(p_type like 'PROMO%', l_extendedprice * (1 - l_discount), 0)) / sum(l_extendedprice * (1 - l_discount))
from lineitem as l join part as p on l.l_partkey = p.p_partkey
where l_shipdate >= '1995-09-01' and l_shipdate < '1995-10-01';

-- 15
$sales = select l_suppkey, sum(l_extendedprice * (1 - l_discount)) as revenue from lineitem
    where l_shipdate >= '1996-01-01' and l_shipdate < '1996-04-01' group by l_suppkey;
select s_suppkey, s_name, s_address, s_phone, revenue
from (select l_suppkey, revenue, max(revenue) over () as most from $sales) as sales
join supplier as s on s.s_suppkey = sales.l_suppkey
where revenue = most order by s_suppkey;

-- 16
select p_brand, p_type, p_size, count(distinct ps_suppkey) as suppliers
from part as p join partsupp as ps on p.p_partkey = ps.ps_partkey
where p_brand != 'Brand#45' and p_type not like 'MEDIUM POLISHED%' and p_size in (49, 14, 23, 45, 19, 3, 36, 9)
    and ps_suppkey not in (select s_suppkey from supplier where s_comment like '%Customer%Complaints%')
group by p_brand, p_type, p_size order by suppliers desc, p_brand, p_type, p_size;

-- 17
$lines = select l_quantity, l_extendedprice, avg(l_quantity) over (partition by l_partkey) as usual
    from part as p join lineitem as l on p.p_partkey = l.l_partkey
    where p_brand = 'Brand#23' and p_container = 'MED BOX';
select sum(l_extendedprice) / 7 from $lines where l_quantity < 0.2 * usual;

-- 18
$large = select l_orderkey, sum(l_quantity) as quantity from lineitem group by l_orderkey having sum(l_quantity) > 300;
select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, quantity
from $large as l
join orders as o on o.o_orderkey = l.l_orderkey
join customer as c on c.c_custkey = o.o_custkey
order by o_totalprice desc, o_orderdate limit 100;

-- 19
$parts = select p_partkey, case p_brand when 'Brand#12' then 1 when 'Brand#23' then 10 else 20 end as fewest from part
    where p_brand = 'Brand#12' and p_container in ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG') and p_size between 1 and 5
    or p_brand = 'Brand#23' and p_container in ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK') and p_size between 1 and 10
    or p_brand = 'Brand#34' and p_container in ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG') and p_size between 1 and 15;
select sum(l_extendedprice * (1 - l_discount)) from $parts as p join lineitem as l on p.p_partkey = l.l_partkey
where l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON'
    and l_quantity between fewest and fewest + 10;

-- 20
$shipped = select l_partkey, l_suppkey, sum(l_quantity) as quantity
    from part as p join lineitem as l on l.l_partkey = p.p_partkey
    where p_name like 'forest%' and l_shipdate >= '1994-01-01' and l_shipdate < '1995-01-01'
    group by l_partkey, l_suppkey;
$overstocked = select ps_suppkey from $shipped as l
    join partsupp as ps on l.l_partkey = ps.ps_partkey and l.l_suppkey = ps.ps_suppkey
    where ps_availqty > 0.5 * quantity;
select s_name, s_address from nation as n join supplier as s on s.s_nationkey = n.n_nationkey
where n_name = 'CANADA' and s_suppkey in $overstocked order by s_name;

-- 21
$late = select s_name, s_suppkey as own, l_orderkey as number, l_linenumber as line from nation as n
    join supplier as s on s.s_nationkey = n.n_nationkey
    join lineitem as l on s.s_suppkey = l.l_suppkey
    join orders as o on o.o_orderkey = l.l_orderkey
    where n_name = 'SAUDI ARABIA' and l_receiptdate > l_commitdate and o_orderstatus = 'F';
$alone = select s_name from $late as late join lineitem as l on l.l_orderkey = late.number
    where l_suppkey != own group by number, line, s_name having count_if(l_receiptdate > l_commitdate) = 0;
select s_name, count(*) as waits from $alone group by s_name order by waits desc, s_name limit 100;

-- 22
$chosen = select c_custkey, c_acctbal, substring(cast(c_phone as String), 0, 2) as code from customer
    where substring(cast(c_phone as String), 0, 2) in ('13', '31', '23', '29', '30', '18', '17');
$usual = select avg(c_acctbal) from $chosen where c_acctbal > 0;
select code, count(*), sum(c_acctbal) from (select * from $chosen where c_acctbal > $usual) as c
left only join orders as o on o.o_custkey = c.c_custkey
group by code order by code;
